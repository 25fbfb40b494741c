"""What the board records of preflights, landings, pull requests and deploys."""
