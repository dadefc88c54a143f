package extapi

// PortQoS is what an extension wants of a port's rows in OVSDB, in kilobits. A rate of zero asks for nothing.
type PortQoS struct {
	Policing, Shaping Limit
	UplinkMinKbps     uint64
}

// Limit is a rate and its burst.
type Limit struct{ Kbps, BurstKb uint64 }
