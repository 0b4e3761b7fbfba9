"""What torch.compile, torch.export and Inductor need to know of our operators."""
