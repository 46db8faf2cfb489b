"""The builds of runners, firmware and packages, and the C++ of our own runner."""
