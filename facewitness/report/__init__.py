"""Present results as text, tables, images and HTML."""
