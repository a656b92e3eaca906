"""`blemish survey`: from a vehicle's frames to each distress once, and the condition of each stretch."""
