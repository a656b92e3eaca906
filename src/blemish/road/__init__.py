"""`blemish survey`: find each distress in a vehicle's frames once, and grade each section of the road."""
