"""How a graph is run: its values, their memory, the plan and the passes."""
