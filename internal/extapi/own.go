package extapi

// OwnPort is a port that an extension wants, as its rows have it.
type OwnPort struct {
	Bridge, Name, Type string
	Options            map[string]string
}

// Mirror is one that an extension wants.
type Mirror struct {
	Name     string
	From, To []Mirrored
	Output   string
	MaxLen   int
}

// Mirrored is a guest's port.
type Mirrored struct{ PortID, Interface string }
