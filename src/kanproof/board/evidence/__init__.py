"""What the board records of preflights, proof, landings, pull requests and deploys."""
