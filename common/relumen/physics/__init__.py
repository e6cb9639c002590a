"""Forward models of MR and PET acquisition, and their inverse solvers."""
