"""The functions that users call: they convert arguments, and call an operator."""
