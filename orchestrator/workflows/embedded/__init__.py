"""Cells for microcontrollers and NPUs: their boards, their firmware and what tools say of them."""
