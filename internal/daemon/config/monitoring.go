package config

import (
	"errors"
	"net/netip"
)

// Monitoring holds [monitoring], which every program has.
type Monitoring struct {
	// Listen is the zero value when nothing is to listen on TCP.
	Listen netip.AddrPort
	Pprof  bool
}

func monitoringOptions(m *Monitoring) []*option {
	return group("monitoring", []*option{
		opt("listen", parsed("address", &m.Listen, parseListenAddress), "",
			"`ADDRESS:PORT` at which to serve [metrics and health](../guides/operate.md), without authentication. Each program needs its own. Not in Neutron."),
		opt("pprof", boolean(&m.Pprof), "false", "Serve Go's profiles there too. Not in Neutron.").needing(withListener),
	})
}

func parseListenAddress(s string) (netip.AddrPort, error) {
	address, err := netip.ParseAddrPort(s)
	if err != nil && s != "" {
		return address, errors.New("write an IP address and a port, such as 127.0.0.1:9776 or [::]:9776")
	}
	return address, nil
}
