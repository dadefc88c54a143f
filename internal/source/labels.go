package source

// Labeller is a Source that knows what only operators need. Its answers are not saved, and no Change follows them.
type Labeller interface {
	// Label describes a followed port. It is zero if the port is not known.
	Label(portID string) Label
	// Unplugged lists, sorted, ports that are bound to this agent and are not plugged in. It may lack some.
	Unplugged() []string
}

// Label is what people know a port by.
type Label struct {
	Name, ProjectID string
}
