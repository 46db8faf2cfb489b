"""Everything that could float, resolved: releases, packages and the lock. Only this layer uses the network."""
