"""The decisions of a bisect, as pure functions: what is asked, what to test next, and what may be concluded."""
