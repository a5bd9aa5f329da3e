"""`passviz debug`: opens pdb inside a step of the real lowering."""
