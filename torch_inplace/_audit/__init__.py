"""`audit`, which finds the operators of a program that do not repeat."""
