"""The generated stroke cohort."""
