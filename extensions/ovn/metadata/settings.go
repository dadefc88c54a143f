package metadata

import (
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/nova"
)

// settings holds the options.
type settings struct {
	// listen6 is invalid if IPv6 is off.
	listen4, listen6 netip.Addr
	listenPort       int
	pinNeighbours    bool
	staleLimit       time.Duration
	neutronAgent     bool

	nova     nova.Settings
	timeouts timeouts
	rates    rateSettings

	// pidDir and probeSocket are empty for their places in state_path.
	pidDir, probeSocket string
	probeMode           fs.FileMode
}

type timeouts struct{ connect, server, client, request, keepAlive time.Duration }

const day = 24 * 60 * 60

func (s *settings) options() []extensions.Option {
	const general, haproxy, limiting = "DEFAULT", "metadata_haproxy", "metadata_rate_limiting"
	t, r := &s.timeouts, &s.rates
	return slices.Concat([]extensions.Option{
		{Name: "listen_address", Default: "169.254.169.254", Help: "The IPv4 address that guests ask.", Set: s.setListen4},
		{Name: "listen_address_v6", Default: "fe80::a9fe:a9fe", Help: "The IPv6 address that guests ask; empty for none.", Set: s.setListen6},
		{Name: "listen_port", Default: "80", Help: "The port that guests ask.", Set: extensions.Int(&s.listenPort, 1, 65535)},
		{Name: "pin_neighbours", Default: "true", Help: "Send answers only to the MAC of the port that owns the address.", Set: extensions.Bool(&s.pinNeighbours)},
		{Name: "stale_limit", Default: "300", Help: "For how many seconds guests are served without the Southbound database.", Set: seconds(&s.staleLimit, 0)},
		{Name: "register_as_neutron_agent", Default: "false", Help: "Write neutron-ovn-agent's keys even on a host that had only the metadata agent.", Set: extensions.Bool(&s.neutronAgent)},
	}, s.nova.Options(general), []extensions.Option{
		{Section: general, Name: "external_pids", Help: "Where the Python agent left HAProxy's pid files.", Set: extensions.String(&s.pidDir)},
		{Section: general, Name: "metadata_proxy_socket", Help: "The socket for health probes.", Set: extensions.String(&s.probeSocket)},
		{Section: general, Name: "metadata_proxy_socket_mode", Default: "deduce", Help: "Who may open it: user, group, all, or deduce for user.", Set: s.setProbeMode},

		{Section: haproxy, Name: "timeout_connect", Default: "30", Help: "Seconds for connecting to Nova.", Set: seconds(&t.connect, 1)},
		{Section: haproxy, Name: "timeout_server", Default: "32", Help: "Seconds for Nova to begin its answer.", Set: seconds(&t.server, 1)},
		{Section: haproxy, Name: "timeout_client", Default: "32", Help: "Further seconds for the answer to reach the guest.", Set: seconds(&t.client, 1)},
		{Section: haproxy, Name: "timeout_http_request", Default: "30", Help: "Seconds for a guest to send its request.", Set: seconds(&t.request, 1)},
		{Section: haproxy, Name: "timeout_http_keep_alive", Default: "30", Help: "Seconds that a guest's connection may be idle.", Set: seconds(&t.keepAlive, 1)},

		{Section: limiting, Name: "rate_limit_enabled", Default: "false", Help: "Limit each port's requests.", Set: extensions.Bool(&r.enabled)},
		{Section: limiting, Name: "ip_versions", Default: "4", Help: "The versions that are limited: 4, 6 or both.", Set: r.setVersions, Idle: r.disabled},
		{Section: limiting, Name: "base_window_duration", Default: "10", Help: "The base window, in seconds.", Set: seconds(&r.base.window, 1), Idle: r.disabled},
		{Section: limiting, Name: "base_query_rate_limit", Default: "10", Help: "The requests allowed in it.", Set: extensions.Int(&r.base.requests, 1, 1<<30), Idle: r.disabled},
		{Section: limiting, Name: "burst_window_duration", Default: "10", Help: "The burst window, in seconds.", Set: seconds(&r.burst.window, 1), Idle: r.disabled},
		{Section: limiting, Name: "burst_query_rate_limit", Default: "10", Help: "The requests allowed in it.", Set: extensions.Int(&r.burst.requests, 1, 1<<30), Idle: r.disabled},
	})
}

func (r *rateSettings) disabled(extensions.Host) string {
	if r.enabled {
		return ""
	}
	return "it needs rate_limit_enabled"
}

func seconds(into *time.Duration, least int) func(string) error {
	return func(value string) error {
		n := int(*into / time.Second)
		err := extensions.Int(&n, least, day)(value)
		*into = time.Duration(n) * time.Second
		return err
	}
}

func (s *settings) setListen4(value string) (err error) {
	if value != "" {
		s.listen4, err = parseListen(value, netip.Addr.Is4, "IPv4")
	}
	return err
}

func (s *settings) setListen6(value string) (err error) {
	s.listen6 = netip.Addr{}
	if value != "" {
		s.listen6, err = parseListen(value, netip.Addr.Is6, "IPv6")
	}
	return err
}

func parseListen(value string, fits func(netip.Addr) bool, family string) (netip.Addr, error) {
	a, err := netip.ParseAddr(value)
	if err != nil || !fits(a) || a.Is4In6() || a.Zone() != "" || !a.IsGlobalUnicast() && !a.IsLinkLocalUnicast() {
		return a, fmt.Errorf("%q is not a unicast %s address", value, family)
	}
	return a, nil
}

func (s *settings) setProbeMode(value string) error {
	switch value {
	case "", "deduce", "user":
		s.probeMode = 0o644
	case "group":
		s.probeMode = 0o664
	case "all":
		s.probeMode = 0o666
	default:
		return fmt.Errorf("%q is not one of deduce, user, group and all", value)
	}
	return nil
}

func (r *rateSettings) setVersions(value string) error {
	if value == "" {
		return nil
	}
	r.v4, r.v6 = false, false
	for version := range strings.SplitSeq(value, ",") {
		switch strings.TrimSpace(version) {
		case "4":
			r.v4 = true
		case "6":
			r.v6 = true
		default:
			return fmt.Errorf("%q is not a list of 4 and 6", value)
		}
	}
	return nil
}
