"""`passviz size`: breaks down a program's file size and its planned memory."""
