package trace

import "github.com/l2agent/l2agent/internal/pipeline"

// routerReason describes a flow of the distributed routers. It is empty for those that only pass a packet on.
func (t *tracer) routerReason(l *lookup) string {
	if l.bridge != t.brInt {
		switch {
		case l.table == pipeline.DVRProcess && l.isDeadEnd():
			return "it concerns only this host's distributed router, and stays here"
		case l.table == pipeline.DVRProcess && l.Port != "":
			return "the router's MAC address is replaced with this host's DVR MAC"
		case l.isDeadEnd():
			return "its network is not on this bridge"
		}
		return ""
	}
	routed := l.table == pipeline.RoutedFromTunnel || l.table == pipeline.RoutedFromPhysical
	switch {
	case routed && l.isDeadEnd():
		return "another host has routed it, but it is for no port that a router on this host serves"
	case routed:
		return "another host has routed it to port " + l.Port
	case l.table == pipeline.Entry && l.leadsTo(pipeline.Transient):
		return "it answers what router port " + l.Port + " sent under this host's DVR MAC"
	}
	return ""
}
