package pipeline

// TrunkOwner is the name of the owner of the flows on trunk bridges.
const TrunkOwner = "trunk"

// Trunk is the role of a bridge that os-vif has made for a trunk's guest.
const Trunk Role = "trunk"
