"""Write files and text safely."""
