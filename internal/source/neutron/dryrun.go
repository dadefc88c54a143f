package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/l2agent/l2agent/internal/source/oslo"
)

// prepareDryRun fits the Source to a bus that sends only reads. The server names the other hosts only in
// answer to writes, so neither the mesh nor any l2population table ever counts as complete, and the agent
// keeps what it finds on the switch.
func (s *Source) prepareDryRun() {
	const never = 365 * 24 * time.Hour
	s.bus = dryRunBus{s.bus, s.cfg.Host}
	s.l2pop.grace = never
	for _, p := range s.mesh.types {
		p.wanted = false
	}
}

// dryRunBus answers in the server's place to the calls that the bus withholds.
type dryRunBus struct {
	messageBus
	host string
}

func (r dryRunBus) Call(ctx context.Context, to oslo.Target, method string, args, result any) error {
	if err := r.messageBus.Call(ctx, to, method, args, result); !errors.Is(err, oslo.ErrWithheld) {
		return err
	}
	if method == "get_dvr_mac_address_by_host" {
		return r.findDVRMAC(ctx, to, result)
	}
	// Any answer passes for a sign of the server's life, so there has to be one.
	if err := r.messageBus.Call(ctx, oslo.Target{Topic: reportsTopic, Version: "1.2"}, aliveMethod, struct{}{}, nil); err != nil {
		return err
	}
	if method == "report_state" {
		return json.Unmarshal([]byte(`"alive"`), result)
	}
	return nil
}

// findDVRMAC takes this host's entry from the list of all, since asking for it would make one.
func (r dryRunBus) findDVRMAC(ctx context.Context, to oslo.Target, result any) error {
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
func (b extensionBus) Withheld() []string { return b.oslo.Withheld() }
