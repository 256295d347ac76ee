"""`corral up --demo`: a simulated fleet, and work that keeps it busy."""
