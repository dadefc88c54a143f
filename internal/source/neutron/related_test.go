package neutron

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"pgregory.net/rapid"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

const allExtensions = "extensions = dhcp,qos,log,local_ip\n"

// kindsFor stands in for the extensions that a configuration names.
func kindsFor(cfg *config.Config) (kinds []resource.Kind) {
	for _, name := range cfg.Agent.Extensions {
		kinds = append(kinds, map[string]resource.Kind{
			"dhcp": resource.Subnets, "qos": resource.QoSPolicies, "log": resource.Logs, "local_ip": resource.LocalIPs,
			"profiles": resource.Profiles,
		}[name])
	}
	return kinds
}

// relatedModel holds objects under "Type id".
type relatedModel map[string]fields

func (m relatedModel) put(name string, data fields) json.RawMessage {
	m[fmt.Sprint(name, " ", data["id"])] = data
	return primitive(name, "1.0", data)
}

func (m relatedModel) pull(args pullArgs) []json.RawMessage {
	var filter map[string][]string
	must(0, json.Unmarshal(must(json.Marshal(args.Filter)), &filter))
	if len(filter) != 1 {
		panic("a pull of the whole cloud")
	}
	objects := []json.RawMessage{}
	for field, values := range filter {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if strings.HasPrefix(key, args.Type+" ") && slices.Contains(values, fmt.Sprint(m[key][field])) {
				objects = append(objects, primitive(args.Type, "1.0", m[key]))
			}
		}
	}
	return objects
}

func limit(id string, revision int, kbps any) fields {
	return fields{"id": id, "revision_number": revision, "rules": []json.RawMessage{
		primitive("QosBandwidthLimitRule", "1.5", fields{"direction": "egress", "max_kbps": kbps}),
		primitive("QosMinimumPacketRateRule", "1.5", fields{"direction": "any", "min_kpps": 1}),
	}}
}

func networkWith(revision int, policy string) fields {
	return fields{"id": "net", "revision_number": revision, "mtu": 1450, "qos_policy_id": policy}
}

func (w *world) pushRelated(t objectType, data fields) {
	w.cast(t.topic(t.oldest), "push", true, fields{"event_type": "updated", "resource_list": []json.RawMessage{w.db.related.put(t.name, data)}})
}

// failPulls makes the server raise an exception for one type of object, or for none.
func (w *world) failPulls(of, class string) {
	w.do(func() {
		w.intercept = func(_ context.Context, _ string, args any) error {
			if pull, ok := args.(pullArgs); ok && pull.Type == of {
				return &oslo.RemoteError{Class: class}
			}
			return nil
		}
	})
}

func TestRelatedWaitsAndKeepsTheLastGood(t *testing.T) {
	simulate(t, allExtensions, func(w *world) {
		w.db.related.put("Network", networkWith(1, "a"))
		w.db.related.put("QosPolicy", limit("a", 1, 100))
		w.db.related.put("QosPolicy", limit("b", 1, 200))
		rate := func() uint64 { return w.Port("p").Related.QoSPolicy.Egress.MaxKbps }
		router := guest("router", 2, "here")
		router.owner = "network:router_interface"

		w.failPulls("QosPolicy", "DBConnectionError")
		w.find(guest("p", 1, "here"), router)
		equal(t, w.Port("p").State, source.Pending)
		equal(t, w.Port("router").Related, resource.Related{Network: resource.Network{ID: "net", MTU: 1450}})
		w.failPulls("", "")
		w.pass(time.Second)
		equal(t, rate(), 100)

		// A newer revision costs no call, and what is not used here costs nothing.
		w.told, w.pulls = nil, nil
		w.pushRelated(policyType, limit("a", 2, 150))
		w.pushRelated(policyType, limit("b", 2, 250))
		w.pushRelated(networkType, networkWith(2, "a"))
		equal(t, w.told, []source.Change{{Ports: []string{"p"}}})
		equal(t, len(w.pulls), 0)

		w.pushRelated(policyType, limit("a", 3, "unreadable"))
		equal(t, rate(), 150)
		w.failPulls("QosPolicy", "DBConnectionError")
		w.pushRelated(networkType, networkWith(3, "b"))
		w.gap()
		equal(t, rate(), 150)
		w.failPulls("", "")
		w.pass(time.Second)
		equal(t, rate(), 250)

		w.db.related.put("QosPolicy", limit("b", 3, 0))
		w.gap()
		equal(t, *w.Port("p").Related.QoSPolicy, resource.QoSPolicy{ID: "b"})

		// A port that is bound before it is plugged in needs no call then.
		w.push(guest("early", 3, "here"))
		w.pulls = nil
		w.Follow("early")
		equal(t, w.Port("early").State, source.Bound)
		equal(t, len(w.pulls), 0)

		for _, id := range []string{"p", "router", "early"} {
			w.update(func() { w.cache.deletePort(id) })
		}
		equal(t, len(w.cache.related.queries)+len(w.cache.related.used), 0)
	})
}

func TestATypeThatTheServerLacks(t *testing.T) {
	simulate(t, allExtensions, func(w *world) {
		logs := test.NewLocal(w.log.Logger)
		w.failPulls("Log", "InvalidResourceTypeClass")
		w.find(guest("p", 1, "here", "g"))
		w.gap()
		w.find(guest("q", 2, "here"))
		equal(t, []source.BindingState{w.Port("p").State, w.Port("q").State}, []source.BindingState{source.Bound, source.Bound})
		equal(t, w.Health(), source.Health{Ready: true, Reconnections: 1})
		var reported []string
		for _, e := range logs.AllEntries() {
			reported = append(reported, e.Level.String())
		}
		equal(t, reported, []string{"warning", "info"})
	})
}

func TestOnlySubscribedKindsAreAskedFor(t *testing.T) {
	simulate(t, "extensions = local_ip\n", func(w *world) {
		w.find(guest("p", 1, "here"))
		equal(t, []string{w.pulls[0].Type, w.pulls[len(w.pulls)-1].Type}, []string{"Port", "LocalIPAssociation"})
		equal(t, len(w.pulls), 2)
		equal(t, slices.Sorted(maps.Keys(w.subscriptions)), []string{"LocalIPAssociation", "Network", "Port"})
	})
}

// TestRelatedConverges delivers pushes and answers in any order, and loses pushes before a resync.
func TestRelatedConverges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := newBench()
		b.related = newRelatedCache(resource.QoSPolicies, resource.Logs)
		db, revision, policy := b.db.related, 1, ""
		db.put("Network", networkWith(revision, policy))
		rates, logged := map[string]int{}, map[string]bool{}
		var pushes, answers []func()
		deliver := func(queue *[]func(), i int) {
			do := (*queue)[i]
			*queue = slices.Delete(*queue, i, i+1)
			do()
			b.settle()
		}
		ask := func() bool {
			p := b.startPull()
			if p != nil && p.kind < needNetwork {
				b.answer(p, b.db.pull(p.args()))
			} else if p != nil {
				var items []decoded[item]
				for _, raw := range db.pull(p.relatedArgs()) {
					items = append(items, itemDecoder(p.kind)(raw))
				}
				answers = append(answers, func() { b.applyRelated(p, items) })
			}
			return p != nil
		}
		announce := func(d decoded[item]) { pushes = append(pushes, func() { b.putItem(d) }) }
		b.firewall, b.db.ports["p"] = false, guest("p", 1, "here", "g")
		b.follow("p")
		for range rapid.IntRange(0, 50).Draw(t, "steps") {
			id := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "id")
			switch step := rapid.IntRange(0, 11).Draw(t, "step"); {
			case step == 0:
				revision, policy = revision+1, rapid.SampledFrom([]string{"", id}).Draw(t, "policy")
				if _, exists := rates[policy]; !exists {
					policy = ""
				}
				announce(decodeNetworkItem(db.put("Network", networkWith(revision, policy))))
			case step <= 2:
				revision, rates[id] = revision+rapid.IntRange(0, 1).Draw(t, "bump"), rapid.IntRange(1, 2).Draw(t, "rate")
				announce(decodePolicy(db.put("QosPolicy", limit(id, revision, rates[id]))))
			case step == 3 && logged[id]:
				delete(db, "Log "+id)
				delete(logged, id)
				pushes = append(pushes, func() { b.deleteItem(needKey{needGroupLogs, "g"}) })
			case step == 3:
				logged[id] = true
				announce(decodeLog(db.put("Log", fields{"id": id, "resource_type": "security_group", "resource_id": "g", "event": "ALL", "enabled": true})))
			case step == 4:
				pushes = nil
				b.resync()
			case step <= 6 && len(pushes) > 0:
				deliver(&pushes, rapid.IntRange(0, len(pushes)-1).Draw(t, "push"))
			case step <= 8 && len(answers) > 0:
				deliver(&answers, rapid.IntRange(0, len(answers)-1).Draw(t, "answer"))
			default:
				ask()
			}
		}
		for len(pushes) > 0 {
			deliver(&pushes, 0)
		}
		for ask() || len(answers) > 0 {
			if len(answers) > 0 {
				deliver(&answers, 0)
			}
		}
		want := resource.Related{Network: resource.Network{ID: "net", MTU: 1450}}
		if policy != "" {
			want.QoSPolicy = &resource.QoSPolicy{ID: policy, Egress: resource.QoSRules{MaxKbps: uint64(rates[policy])}}
		}
		for _, id := range slices.Sorted(maps.Keys(logged)) {
			want.Logs = append(want.Logs, resource.Log{ID: id, Accepted: true, Dropped: true, SecurityGroupID: "g"})
		}
		equal(t, b.binding("p").Related, want)
	})
}

func TestBusRefusesAndWaits(t *testing.T) {
	log, _ := test.NewNullLogger()
	s := must(New(loadConfig(t, ""), log.WithField("test", t.Name()))) // never run, so it connects to nothing
	s.Subscribe()
	bus := s.Bus()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, fanoutCall := bus.Call(ctx, rpc.Target{Topic: "t", Fanout: true}, "m", nil)
	for want, err := range map[string]error{
		"use Cast":          fanoutCall,
		"no topic":          bus.Cast(ctx, rpc.Target{}, "m", nil),
		"no method":         bus.Cast(ctx, rpc.Target{Topic: "t"}, "", nil),
		"not a JSON object": bus.Cast(ctx, rpc.Target{Topic: "t"}, "m", []byte("[]")),
		"4 MiB":             bus.Cast(ctx, rpc.Target{Topic: "t"}, "m", make([]byte, 4<<20+1)),
		"255 bytes":         bus.Cast(ctx, rpc.Target{Topic: strings.Repeat("t", 250)}, "m", nil),
		"not like 1.0":      bus.Cast(ctx, rpc.Target{Topic: "t", Version: "v1"}, "m", nil),
		"may not hold":      bus.Serve(ctx, rpc.Target{Topic: "#"}, nil),
		"is the server's":   bus.Serve(ctx, rpc.Target{Topic: pluginTopic}, nil),
		"served here":       bus.Serve(ctx, rpc.Target{Topic: tunnelUpdateTopic}, nil),
		"deadline exceeded": bus.Cast(ctx, rpc.Target{Topic: "t"}, "m", nil),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
