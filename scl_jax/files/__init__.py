"""Reading and writing files: archives, pictures, tables and figures. It needs no JAX."""
