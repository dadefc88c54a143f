package neutron

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"

	"github.com/l2agent/l2agent/internal/source/oslo"
)

const (
	pluginTopic  = "q-plugin"
	reportsTopic = "q-reports-plugin"

	tunnelUpdateTopic = "q-agent-notifier-tunnel-update"
	tunnelDeleteTopic = "q-agent-notifier-tunnel-delete"
	l2popTopic        = "q-agent-notifier-l2population-update"

	agentVersion = "1.7"
	pushVersion  = "1.1"
)

type methods = map[string]oslo.Handler

// cast makes a Handler of a function that takes typed arguments.
func cast[T any](f func(args T, r oslo.Request) error) oslo.Handler {
	return func(_ context.Context, r oslo.Request) (any, error) {
		var args T
		if err := json.Unmarshal(r.Args, &args); err != nil {
			return nil, err
		}
		return nil, f(args, r)
	}
}

// subscribe names the topics to listen on. Port, network and binding events are not among them: all
// that they tell is in the pushed objects, with a revision.
func (s *Source) subscribe() {
	serve := func(topic string, queues oslo.Queues, m methods) {
		s.bus.Serve(oslo.Endpoint{Topic: topic, Queues: queues, Version: agentVersion, Methods: m})
	}
	if len(s.cfg.Agent.TunnelTypes) > 0 {
		serve(tunnelDeleteTopic, oslo.Fanout, methods{"tunnel_delete": cast(s.tunnelDelete)})
	}
	if s.l2pop.enabled {
		serve(l2popTopic, oslo.Host|oslo.Fanout, methods{
			"add_fdb_entries":    cast(s.addEntries),
			"remove_fdb_entries": cast(s.removeEntries),
			"update_fdb_entries": cast(s.updateEntries),
		})
	}

	c := s.cache
	watch(s, portType, s.decodePort, func(d decoded[*port]) {
		s.l2pop.noteActivePort(d)
		c.putPort(d, pushed)
	}, c.deletePort)
	s.watchNetworks()
	if c.firewall {
		watch(s, groupType, decodeGroup, func(d decoded[groupContent]) { c.putGroup(d, pushed) }, c.deleteGroup)
		watch(s, ruleType, decodeRule, c.putRule, c.deleteRule)
		watch(s, addressGroupType, decodeAddressGroup, func(d decoded[[]netip.Prefix]) { c.putAddressGroup(d, pushed) }, c.deleteAddressGroup)
	}
}

// serveTunnelUpdates waits for Subscribe, which may turn the mesh on.
func (s *Source) serveTunnelUpdates() {
	// Health probes call this host queue, so it is there even without tunnels.
	queues := oslo.Host
	if s.mesh.enabled {
		queues |= oslo.Fanout
	}
	s.bus.Serve(oslo.Endpoint{Topic: tunnelUpdateTopic, Queues: queues, Version: agentVersion, Methods: methods{"tunnel_update": cast(s.tunnelUpdate)}})
}

type pushArgs struct {
	Objects []json.RawMessage `json:"resource_list"`
	Event   string            `json:"event_type"`
}

// watch subscribes to the pushes of a type.
func watch[T any](s *Source, t objectType, read func(json.RawMessage) decoded[T], put func(decoded[T]), remove func(id string)) {
	readID := func(raw json.RawMessage) decoded[struct{}] {
		id, err := decode[identity](raw, t)
		return decoded[struct{}]{identity: id, err: err}
	}
	push := cast(func(args pushArgs, r oslo.Request) error {
		switch args.Event {
		case "created", "updated":
			objects := decodeAll(s, t, args.Objects, read)
			s.updateCache(r, func() {
				for _, d := range objects {
					put(d)
				}
			})
		case "deleted":
			objects := decodeAll(s, t, args.Objects, readID)
			s.updateCache(r, func() {
				for _, d := range objects {
					if d.ID != "" {
						remove(d.ID)
					}
				}
			})
		default:
			return fmt.Errorf("event_type %.20q is not known", args.Event)
		}
		return nil
	})
	s.servePushes(t, push)
}

// decodeAll decodes each object on its own, so that a bad one spoils no other.
func decodeAll[T any](s *Source, t objectType, objects []json.RawMessage, read func(json.RawMessage) decoded[T]) []decoded[T] {
	all := make([]decoded[T], len(objects))
	for i, raw := range objects {
		all[i] = read(raw)
		// A bad rule is logged by the cache, once, and only where a local port has its group.
		if d := all[i]; d.err != nil && (t.name != ruleType.name || d.ID == "") {
			s.bus.Drop(t.name+" "+d.ID, d.err)
		}
	}
	return all
}
