package metadata

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/l2agent/l2agent/extensions/ovn"
)

// The keys in the chassis's external_ids.
const (
	idKey      = "neutron:ovn-metadata-id"
	counterKey = "neutron:ovn-metadata-sb-cfg"
	bridgeKey  = "neutron:ovn-bridge"
)

// rivalKeys are those of Neutron's own OVN agent. Newer servers prefer them, and would show that one, dead.
var rivalKeys = []string{"neutron:ovn-neutron-agent-id", "neutron:ovn-neutron-agent-sb-cfg", "neutron:description-neutron-agent"}

// agentID returns the id that the Python agent has on this chassis.
func agentID(chassis string) string {
	base, err := uuid.Parse(chassis)
	if err != nil {
		base = uuid.NewSHA1(uuid.MustParse("d34bf9f6-da32-4871-9af8-15a4626b41ab"), []byte(chassis))
	}
	return uuid.NewSHA1(base, []byte("metadata_agent")).String()
}

// answerDelay spreads the hosts' answers, so that they do not all write at once.
func answerDelay(downTime time.Duration) time.Duration {
	return rand.N(min(downTime/3, 10*time.Second) + 1)
}

// liveness belongs to the callbacks.
type liveness struct {
	// asked is the latest nb_cfg, and answer the one that is due.
	asked, answer int
	// timer is set while an answer is being held back.
	timer *time.Timer
	// registered is the row that was last written.
	registered ovn.UUID
}

func (e *extension) globalChanged(_ context.Context, event ovn.Event[globalRow]) error {
	l := &e.liveness
	if event.New == nil {
		return nil
	}
	if l.asked = event.New.NbCfg; l.timer != nil {
		return nil
	}
	if event.Old == nil {
		l.answer = l.asked
		e.register()
		return nil
	}
	l.timer = time.AfterFunc(answerDelay(e.api.Host().AgentDownTime), func() {
		e.api.Schedule("heartbeat", func(context.Context) error {
			l.answer, l.timer = l.asked, nil
			e.register()
			return nil
		})
	})
	return nil
}

// register has the keys written, if they are not as they should be.
func (e *extension) register() {
	e.api.Schedule("registration", func(ctx context.Context) error {
		table := e.private
		if !table.Exists() {
			table = e.chassisTable // Before OVN 20.09.
		}
		id, row, ok := table.Find(func(r namedRow) bool { return r.Name == e.local.Chassis })
		if e.reportChassis(ok && e.chassis != ""); !ok {
			return nil
		}
		var changes []ovn.Change
		set := func(key, value string) {
			if row.ExternalIDs[key] != value {
				changes = append(changes, ovn.SetKey("external_ids", key, value))
			}
		}
		if row.ExternalIDs[idKey] == "" {
			set(idKey, agentID(row.Name))
		}
		set(counterKey, strconv.Itoa(e.liveness.answer))
		set(bridgeKey, e.local.IntegrationBridge())
		for _, key := range rivalKeys {
			// Only once, so as not to fight with such an agent that is running.
			if _, present := row.ExternalIDs[key]; present && e.liveness.registered != id {
				changes = append(changes, ovn.RemoveKey("external_ids", key))
			}
		}
		if len(changes) > 0 {
			if err := e.api.Transact(ctx, ovn.Southbound, ovn.Update(table.Name, id, changes...)); err != nil {
				return err
			}
		}
		e.liveness.registered = id
		return nil
	})
}

// privateChanged registers in a new row, and again if the keys have been taken out. It lets be what another
// agent on the same chassis writes, as the two would never stop.
func (e *extension) privateChanged(_ context.Context, event ovn.Event[namedRow]) error {
	if event.Old == nil || event.New == nil || event.New.ExternalIDs[idKey] == "" || event.New.ExternalIDs[counterKey] == "" {
		e.register()
	}
	return nil
}
