package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/l2agent/l2agent/internal/source/oslo"
)

// rehearse prepares the Source for a bus that sends only reads. The server names the other hosts only in
// answer to writes, so neither the mesh nor any l2population table ever counts as complete, and the agent
// keeps what it finds on the switch.
func (s *Source) rehearse() {
	const never = 365 * 24 * time.Hour
	s.bus, s.l2pop.grace = rehearsal{s.bus, s.cfg.Host}, never
	for _, p := range s.mesh.types {
		p.wanted = false
	}
}

// rehearsal answers in the server's place to the calls that the bus withholds.
type rehearsal struct {
	messageBus
	host string
}

func (r rehearsal) Call(ctx context.Context, to oslo.Target, method string, args, result any) error {
	if err := r.messageBus.Call(ctx, to, method, args, result); !errors.Is(err, oslo.ErrWithheld) {
		return err
	}
	if method == "get_dvr_mac_address_by_host" {
		return r.findDVRMAC(ctx, to, result)
	}
	// Any answer passes for a sign of the server's life, so there has to be one.
	if err := r.messageBus.Call(ctx, oslo.Target{Topic: reportsTopic, Version: "1.2"}, greetingMethod, struct{}{}, nil); err != nil {
		return err
	}
	if method == "report_state" {
		return json.Unmarshal([]byte(`"alive"`), result)
	}
	return nil
}

// findDVRMAC takes this host's entry from the list of all, since asking for it would make one.
func (r rehearsal) findDVRMAC(ctx context.Context, to oslo.Target, result any) error {
	var list []json.RawMessage
	if err := r.messageBus.Call(ctx, to, "get_dvr_mac_address_list", struct{}{}, &list); err != nil {
		return err
	}
	for _, raw := range list {
		var entry struct{ Host string }
		if json.Unmarshal(raw, &entry) == nil && entry.Host == r.host {
			return json.Unmarshal(raw, result)
		}
	}
	return fmt.Errorf("host %s has no DVR MAC yet, and a dry run does not make one; try it with enable_distributed_routing off", r.host)
}

// Withheld lists the methods that a dry run has not sent.
func (b lentBus) Withheld() []string { return b.bus.Withheld() }
