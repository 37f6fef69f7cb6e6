"""Every model type and operation, through each interface, beside its peer or its floor."""
