"""Training of CDC and ICT: recipes, data preparation, synthetic forgeries, losses and the optimisation loop."""
