"""Two ways to reach clients: simulated in this machine's processes, or real over Flower."""
