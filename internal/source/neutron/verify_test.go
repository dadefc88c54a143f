package neutron

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source"
)

const withFirewall = "[securitygroup]\nfirewall_driver = openvswitch\n"

// findFiltered plugs in port p, whose group names a remote group and an address group.
func (w *world) findFiltered() modelPort {
	w.db.groups["g"] = modelGroup{id: "g", rules: []modelRule{
		{id: "r1", group: "g", remoteGroup: "peers"}, {id: "r2", group: "g", addressGroup: "office"}, {id: "r3", group: "g", protocol: "tcp"},
	}}
	w.db.addressGroups["office"] = modelAddressGroup{id: "office", addresses: []string{"2001:db8:5::/64"}}
	w.db.ports["far"] = guest("far", 9, "there", "peers")
	p := guest("p", 1, "here", "g")
	w.find(p, guest("a", 2, "here"), guest("gone", 3, "here"))
	w.pass(2 * time.Minute)
	return p
}

// losePushes changes the server behind the Source's back, and returns the differences.
func (w *world) losePushes(p modelPort) []string {
	p.revision++
	p.disabled = true
	w.do(func() {
		w.db.ports["p"] = p
		delete(w.db.ports, "far")
		delete(w.db.ports, "gone")
		w.db.groups["g"] = modelGroup{id: "g", revision: 1, rules: w.db.groups["g"].rules[:2]}
		w.db.addressGroups["office"] = modelAddressGroup{id: "office", revision: 1}
	})
	return []string{
		"port gone binding: bound here/not bound here [gone]",
		"port p admin_state_up: true/false [p]",
		"security_group g rule r3: ingress IPv6 protocol 6/ [p]",
		"remote_group peers member 2001:db8::9/128 fa:16:3e:00:00:09: present/ [p]",
		"address_group office address 2001:db8:5::/64: present/ [p]",
	}
}

func lines(all []source.Difference) (text []string) {
	for _, d := range all {
		text = append(text, fmt.Sprintf("%s %s %s: %s/%s %v", d.Kind, d.ID, d.Item, d.Host, d.Server, d.Ports))
	}
	return text
}

func (w *world) verify() []string {
	found, _, err := w.Verify(w.t.Context())
	return lines(must(found, err))
}

func TestVerifyNamesLostPushesAndResyncMendsThem(t *testing.T) {
	simulate(t, withFirewall, func(w *world) {
		p := w.findFiltered()
		equal(t, w.verify(), nil)
		want := w.losePushes(p)
		w.do(func() {
			w.told = nil
			w.intercept = func(_ context.Context, method string, _ any) error {
				if method != pullMethod && method != aliveMethod && method != "report_state" {
					t.Errorf("verify called %s", method)
				}
				return nil
			}
		})
		equal(t, w.verify(), want)
		equal(t, w.verify(), want)
		w.do(func() { equal(t, w.told, nil) })

		w.delay(pullMethod, 5*time.Second)
		equal(t, lines(must(w.Resync(w.t.Context()))), want)
		equal(t, w.Port("p").Port.AdminStateUp, false)
		equal(t, w.verify(), nil)
	})
}

func TestVerifyPassesOverAChangeInFlight(t *testing.T) {
	simulate(t, withFirewall, func(w *world) {
		p := w.findFiltered()
		p.revision++
		p.disabled = true
		w.do(func() { w.db.ports["p"] = p })
		found := make(chan []string)
		go func() { found <- w.verify() }()
		w.pass(time.Second)
		w.push(p)
		equal(t, <-found, nil)
	})
}

func TestVerifyAndResyncFailWithoutAnAnswer(t *testing.T) {
	simulate(t, withFirewall, func(w *world) {
		w.findFiltered()
		w.delay(pullMethod, time.Hour)
		_, _, err := w.Verify(w.t.Context())
		equal(t, errors.Is(err, context.DeadlineExceeded), true)
		equal(t, w.Health().Problem, "")

		ctx, cancel := context.WithTimeout(w.t.Context(), time.Minute)
		defer cancel()
		_, err = w.Resync(ctx)
		equal(t, errors.Is(err, context.DeadlineExceeded), true)
	})
}

func TestTheTimedResyncCountsWhatItMends(t *testing.T) {
	simulate(t, "[agent]\nfull_sync_interval = 600\n"+withFirewall, func(w *world) {
		p := w.findFiltered()
		w.pass(20 * time.Minute)
		equal(t, w.Health().Mended, 0)
		// The look at the server's versions pulls neither this port nor the remote group.
		p.revision++
		p.disabled = true
		w.do(func() {
			w.db.ports["p"] = p
			delete(w.db.ports, "far")
		})
		w.pass(40 * time.Minute)
		equal(t, w.Health().Mended, 2)
	})
}
