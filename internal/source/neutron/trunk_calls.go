package neutron

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

const (
	trunkPullMethod   = "pull"
	bindMethod        = "update_subport_bindings"
	trunkStatusMethod = "update_trunk_status"

	// maxSubports is one for each VLAN.
	maxSubports = 4094
)

var (
	trunkType   = objectType{"Trunk", 1, 1}
	subportType = objectType{"SubPort", 0, 0}
	trunkTarget = oslo.Target{Topic: "trunk", Namespace: "trunk", Version: "1.0"}
)

type wireSubport struct {
	PortID  string `json:"port_id"`
	TrunkID string `json:"trunk_id"`
	Type    string `json:"segmentation_type"`
	ID      int    `json:"segmentation_id"`
}

// trunkContent is a trunk as the server has it. It is zero for a port that is the parent of none.
type trunkContent struct {
	id       string
	subports []wireSubport
	// status is empty if a call may have changed it.
	status source.TrunkStatus
}

func (c trunkContent) sameSubports(other trunkContent) bool {
	return c.id == other.id && slices.Equal(c.subports, other.subports)
}

func decodeTrunk(raw json.RawMessage) (trunkContent, error) {
	if len(raw) == 0 || string(raw) == "null" {
		return trunkContent{}, nil
	}
	w, err := decode[struct {
		identity
		Status   source.TrunkStatus    `json:"status"`
		Subports []object[wireSubport] `json:"sub_ports"`
	}](raw, trunkType)
	switch {
	case err != nil:
		return trunkContent{}, err
	case w.Subports == nil:
		// Taking that for an empty list would unplug every subport.
		return trunkContent{}, errors.New("sub_ports is missing")
	case len(w.Subports) > maxSubports:
		return trunkContent{}, fmt.Errorf("it has more than %d subports", maxSubports)
	}
	c := trunkContent{id: w.ID, status: w.Status}
	for _, sub := range w.Subports {
		c.subports = append(c.subports, sub.Data)
	}
	slices.SortFunc(c.subports, func(a, b wireSubport) int { return cmp.Compare(a.PortID, b.PortID) })
	return c, nil
}

// trunksPushed takes a push of trunks or of subports, whatever its event.
func (s *Source) trunksPushed(args pushArgs, r oslo.Request) error {
	trunkIDs := set.Of[string]()
	portIDs := set.Of[string]()
	var errs []error
	for _, raw := range args.Objects {
		var o object[struct {
			ID      string `json:"id"`
			TrunkID string `json:"trunk_id"`
			PortID  string `json:"port_id"`
		}]
		errs = append(errs, json.Unmarshal(raw, &o))
		trunkIDs.Add(cmp.Or(o.Data.TrunkID, o.Data.ID))
		portIDs.Add(o.Data.PortID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.trunks.byParent {
		// An answer that is on its way may be older than this push, and name any trunk.
		if t.id == "" && t.inFlight || trunkIDs.Has(t.id) || portIDs.Has(t.parent) {
			t.stale, t.idle = true, false
			s.wakeWorkers()
		}
	}
	return errors.Join(errs...)
}

func (s *Source) pullTrunk(t *trunk) job {
	args := struct {
		Type    string     `json:"resource_type"`
		Version ownVersion `json:"version"`
		Parent  string     `json:"resource_id"`
	}{Type: trunkType.name, Parent: t.parent}
	if parent := s.cache.local[t.parent]; parent != nil {
		t.parentRevision = parent.Revision
	}
	return func(ctx context.Context) {
		var raw json.RawMessage
		var content trunkContent
		err := s.call(ctx, oslo.Target{Topic: pluginTopic, Version: "1.1"}, trunkPullMethod, args, &raw)
		if err == nil {
			s.noteVersions(raw)
			content, err = decodeTrunk(raw)
			if err != nil {
				s.bus.Drop("the trunk of port "+t.parent, err)
			}
		}
		s.endTrunkCall(t, err, func() {
			t.stale = t.stale || err != nil
			if err == nil {
				t.put(content, uint64(s.cache.tick()))
			}
		})
	}
}

// bindSubports goes by what becomes of the ports, and not by the answer: that is empty if one of them
// fails, even for those that were bound before it.
func (s *Source) bindSubports(t *trunk, batch []wireSubport) job {
	// The server takes plain fields here, and not versioned objects.
	args := struct {
		Subports []wireSubport `json:"subports"`
	}{batch}
	return func(ctx context.Context) {
		err := s.call(ctx, trunkTarget, bindMethod, args, new(json.RawMessage))
		_, refused := errors.AsType[*oslo.RemoteError](err)
		s.endTrunkCall(t, err, func() {
			t.status = ""
			for _, w := range batch {
				if p := s.cache.local[w.PortID]; p == nil || p.boundAsSubport() {
					continue
				}
				// Its push may only be late.
				s.cache.needs.add(needPort, w.PortID, true)
				if sub := t.members[w.PortID]; err == nil || refused && !outage(err) {
					sub.tries++
					if sub.tries >= bindTries {
						sub.next = time.Now().Add(rebinds.After(sub.tries - bindTries + 1))
					}
				}
			}
		})
	}
}

func (s *Source) reportTrunk(t *trunk) job {
	args := struct {
		ID     string             `json:"trunk_id"`
		Status source.TrunkStatus `json:"status"`
	}{t.id, t.wanted}
	return func(ctx context.Context) {
		err := s.call(ctx, trunkTarget, trunkStatusMethod, args, new(json.RawMessage))
		s.endTrunkCall(t, err, func() {
			t.status = ""
			if err == nil {
				t.status = args.Status
			}
		})
	}
}
