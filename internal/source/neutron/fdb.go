package neutron

import (
	"encoding/json"
	"errors"
	"net/netip"

	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc/resource"
)

// fdbArgs are the arguments of add_fdb_entries and remove_fdb_entries: by network, then by endpoint.
type fdbArgs struct {
	Networks map[string]struct {
		Type  resource.NetworkType         `json:"network_type"`
		Ports map[string][]json.RawMessage `json:"ports"`
	} `json:"fdb_entries"`
}

// fdbUpdateArgs are those of update_fdb_entries.
type fdbUpdateArgs struct {
	Entries struct {
		Networks map[string]map[string]struct {
			Before []json.RawMessage `json:"before"`
			After  []json.RawMessage `json:"after"`
		} `json:"chg_ip"`
	} `json:"fdb_entries"`
}

// entries reads one endpoint's pairs of MAC and address, and leaves out those that are malformed.
func (s *Source) entries(endpoint string, pairs []json.RawMessage) (entries []fdbEntry) {
	addr, err := parseEndpoint(endpoint, s.cfg.OVS.LocalIP)
	if err != nil {
		s.bus.Drop(l2popTopic, err)
		return nil
	}
	for _, pair := range pairs {
		if e, err := parseEntry(pair, addr); err != nil {
			s.bus.Drop(l2popTopic, err)
		} else {
			entries = append(entries, e)
		}
	}
	return entries
}

func parseEntry(raw json.RawMessage, endpoint netip.Addr) (e fdbEntry, err error) {
	var pair []string
	if json.Unmarshal(raw, &pair) != nil || len(pair) != 2 {
		return e, errors.New("an entry is not a pair of a MAC and an IP address")
	}
	e.Endpoint = endpoint
	e.MAC, err = resource.ParseMAC(pair[0])
	if err != nil {
		return e, err
	}
	if e.MAC[0]&1 != 0 {
		return e, errors.New("an entry has a multicast MAC")
	}
	if pair[1] == "" {
		return e, nil
	}
	e.IP, err = parseAddr(pair[1])
	if e.IP.IsUnspecified() {
		e.IP = netip.Addr{}
	}
	return e, err
}

func (s *Source) addEntries(args fdbArgs, r oslo.Request) error {
	s.updateCache(r, func() {
		s.eachEntry(args, !r.Fanout, func(t *table, e fdbEntry) {
			// What is sent to one host is a table, which has only ACTIVE ports.
			s.l2pop.add(t, e)
			if !r.Fanout && !e.floods() {
				t.noteActive(e.MAC)
			}
		})
	})
	return nil
}

func (s *Source) removeEntries(args fdbArgs, r oslo.Request) error {
	s.updateCache(r, func() { s.eachEntry(args, false, s.l2pop.remove) })
	return nil
}

func (s *Source) eachEntry(args fdbArgs, addressedToUs bool, apply func(*table, fdbEntry)) {
	for id, network := range args.Networks {
		if !network.Type.Tunneled() {
			continue
		}
		t := s.l2pop.find(id, addressedToUs)
		if t == nil {
			continue
		}
		for endpoint, pairs := range network.Ports {
			for _, e := range s.entries(endpoint, pairs) {
				apply(t, e)
			}
		}
	}
}

func (s *Source) updateEntries(args fdbUpdateArgs, r oslo.Request) error {
	s.updateCache(r, func() {
		for id, endpoints := range args.Entries.Networks {
			t := s.l2pop.find(id, false)
			if t == nil {
				continue
			}
			for endpoint, change := range endpoints {
				for _, e := range s.entries(endpoint, change.Before) {
					s.l2pop.note(t, t.remove(e))
				}
				for _, e := range s.entries(endpoint, change.After) {
					s.l2pop.add(t, e)
				}
			}
		}
	})
	return nil
}
