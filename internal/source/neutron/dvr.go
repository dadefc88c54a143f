package neutron

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	dvrUpdateTopic = "q-agent-notifier-dvr-update"
	ownMACMethod   = "get_dvr_mac_address_by_host"
	macListMethod  = "get_dvr_mac_address_list"

	// maxDVRHosts bounds the hosts of a cloud, each of which costs two flows for each outer bridge.
	maxDVRHosts = 16384
)

// dvrMACs holds the addresses under which hosts send what their distributed routers have routed.
//
// The server's broadcasts carry the whole list and no revision, and two of its workers may send theirs in
// either order. So a broadcast only adds, and a host that it lacks is removed once a call has confirmed that.
type dvrMACs struct {
	enabled bool
	// own is zero until the server has given both it and the list.
	own resource.MAC
	// others is sorted. It is replaced and never changed, since readers share it.
	others []resource.MAC
	wanted bool
	retry  retry
	// overtaking holds, while a call is in flight, the addresses that have been broadcast since.
	overtaking []resource.MAC
	inFlight   bool
}

type wireDVRMAC struct {
	Host string `json:"host"`
	MAC  string `json:"mac_address"`
}

type dvrUpdateArgs struct {
	MACs []wireDVRMAC `json:"dvr_macs"`
}

// DVRMACs implements source.Server.
func (s *Source) DVRMACs() (own resource.MAC, others []resource.MAC) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dvr.own, slices.Clip(s.dvr.others)
}

// watchDVR comes before the bus connects, and so before the first call for the list.
func (s *Source) watchDVR() {
	if !s.cfg.Agent.DistributedRouting {
		return
	}
	s.dvr = dvrMACs{enabled: true, wanted: true}
	s.bus.Serve(oslo.Endpoint{
		Topic: dvrUpdateTopic, Queues: oslo.Fanout, Version: agentVersion, Methods: methods{"dvr_mac_address_update": cast(s.dvrUpdate)},
	})
}

func (d *dvrMACs) known() bool { return d.own != resource.MAC{} }

// lacking is true while the agent must not start: it would wire routers as if they were not distributed.
func (d *dvrMACs) lacking() bool { return d.enabled && !d.known() }

// resync asks again, at a time that is spread as all hosts do so together.
func (d *dvrMACs) resync(now time.Time) {
	d.wanted = d.enabled
	d.retry = retry{at: now.Add(rand.N(time.Duration(len(d.others))*syncSpread + 1))}
}

func joinMACs(a, b []resource.MAC) []resource.MAC {
	all := slices.Concat(a, b)
	slices.SortFunc(all, source.CompareMACs)
	all = slices.Compact(all)
	return all[:min(len(all), maxDVRHosts)]
}

func (w wireDVRMAC) parse() (resource.MAC, error) {
	mac, err := resource.ParseMAC(w.MAC)
	if err != nil || mac[0]&1 != 0 || mac == (resource.MAC{}) {
		return mac, fmt.Errorf("the DVR MAC %.30q of host %.255q is not a unicast address; check the server's dvr_base_mac", w.MAC, w.Host)
	}
	return mac, nil
}

// parseDVRList returns the addresses sorted, without those that cannot be used.
func (s *Source) parseDVRList(list []wireDVRMAC) (macs []resource.MAC, err error) {
	if len(list) > maxDVRHosts {
		return nil, fmt.Errorf("the list of DVR MACs is over the limit of %d hosts", maxDVRHosts)
	}
	for _, entry := range list {
		if mac, err := entry.parse(); err != nil {
			s.bus.Drop("list of DVR MACs", err)
		} else {
			macs = append(macs, mac)
		}
	}
	return joinMACs(macs, nil), nil
}

func (s *Source) setDVRMACs(own resource.MAC, all []resource.MAC) {
	d := &s.dvr
	others := slices.DeleteFunc(all, func(mac resource.MAC) bool { return mac == own })
	if !d.known() {
		s.changes.ready = true
		s.state.retryNow()
	}
	if own != d.own || !slices.Equal(others, d.others) {
		d.own = own
		d.others = others
		s.changes.peers = true
	}
}

func (s *Source) dvrUpdate(args dvrUpdateArgs, r oslo.Request) error {
	listed, err := s.parseDVRList(args.MACs)
	if err != nil {
		return err
	}
	s.update(func() {
		d := &s.dvr
		if d.inFlight {
			d.overtaking = joinMACs(d.overtaking, listed)
		}
		all := joinMACs(listed, d.others)
		if d.known() {
			all = joinMACs(all, []resource.MAC{d.own})
		}
		// The call that is in flight may have been answered before a host left.
		if !d.wanted && (d.inFlight || len(all) > len(listed)) {
			d.resync(time.Now())
		}
		if d.known() {
			s.setDVRMACs(d.own, all)
		}
	})
	return nil
}

func (s *Source) nextDVRSync(a *alarm) job {
	d := &s.dvr
	if !d.wanted || !a.due(d.retry.at) {
		return nil
	}
	d.wanted, d.inFlight = false, true
	return func(ctx context.Context) {
		own, all, err := s.fetchDVRMACs(ctx)
		s.update(func() {
			if err != nil {
				d.wanted = true
				d.retry.fail(time.Now())
			} else {
				s.setDVRMACs(own, joinMACs(all, d.overtaking))
			}
			d.inFlight, d.overtaking = false, nil
		})
	}
}

// fetchDVRMACs asks for this host's address each time, which has the server make one if it has none.
func (s *Source) fetchDVRMACs(ctx context.Context) (own resource.MAC, all []resource.MAC, err error) {
	server := oslo.Target{Topic: pluginTopic, Version: "1.0"}
	unusable := func(method string, err error) error {
		s.bus.Drop(method, err)
		s.update(func() { s.problems[method] = method + ": " + err.Error() })
		return err
	}
	var entry wireDVRMAC
	args := struct {
		Host string `json:"host"`
	}{s.cfg.Host}
	if err := s.call(ctx, server, ownMACMethod, args, &entry); err != nil {
		return own, nil, err
	}
	own, err = entry.parse()
	if err != nil {
		return own, nil, unusable(ownMACMethod, err)
	}
	var list []wireDVRMAC
	if err := s.call(ctx, server, macListMethod, struct{}{}, &list); err != nil {
		return own, nil, err
	}
	all, err = s.parseDVRList(list)
	if err == nil && len(all) == 0 {
		err = errNoResult // This host is always listed.
	}
	if err != nil {
		return own, nil, unusable(macListMethod, err)
	}
	return own, all, nil
}
