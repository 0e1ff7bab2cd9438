"""Tables, plots and HTML, made from results alone."""
