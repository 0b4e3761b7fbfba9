"""DTensors."""
