package metadata

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/google/uuid"

	"github.com/l2agent/l2agent/extensions/ovn"
)

const (
	bridgeKey = "neutron:ovn-bridge"
	// metadataOnlyName is the file in state_path that marks a host which Neutron knows by its metadata agent alone.
	// The row cannot keep that, as ovn-controller deletes it when it stops.
	metadataOnlyName = "ovnagent-metadata-only"
)

// agentType is how one of Neutron's two agents registers in the chassis's external_ids.
type agentType struct {
	idKey, counterKey string
	// idSpace and idName make the id.
	idSpace uuid.UUID
	idName  string
}

var (
	// metadataAgent is all that servers up to Neutron 26 read.
	metadataAgent = agentType{
		idKey: "neutron:ovn-metadata-id", counterKey: "neutron:ovn-metadata-sb-cfg",
		idSpace: uuid.MustParse("d34bf9f6-da32-4871-9af8-15a4626b41ab"), idName: "metadata_agent",
	}
	// neutronAgent is its successor, which later servers prefer.
	neutronAgent = agentType{
		idKey: "neutron:ovn-neutron-agent-id", counterKey: "neutron:ovn-neutron-agent-sb-cfg",
		idSpace: uuid.MustParse("fd7e0970-7164-11ed-80f0-00000003158a"), idName: "ovn_agent",
	}
)

// id returns the id that the Python agent has on this chassis.
func (a agentType) id(chassis string) string {
	base, err := uuid.Parse(chassis)
	if err != nil {
		base = uuid.NewSHA1(a.idSpace, []byte(chassis))
	}
	return uuid.NewSHA1(base, []byte(a.idName)).String()
}

func (a agentType) registeredIn(row namedRow) bool { return row.ExternalIDs[a.idKey] != "" }

// register has the keys written, if they are not as they should be. It removes none: a server goes on listing an
// agent whose keys have gone, as dead and without an id.
func (e *extension) register() {
	e.api.Schedule("registration", func(ctx context.Context) error {
		table := e.private
		if !table.Exists() {
			table = e.chassisTable // Before OVN 20.09.
		}
		id, row, ok := table.Find(func(r namedRow) bool { return r.Name == e.local.Chassis })
		e.reportChassis(ok && e.chassis != "")
		if !ok {
			return nil
		}
		metadataOnly := e.metadataOnly(row)
		e.api.SetProblem("state_path", e.rememberMetadataOnly(metadataOnly))
		changes := e.missingKeys(row, metadataOnly)
		if len(changes) == 0 {
			return nil
		}
		return e.api.Transact(ctx, ovn.Southbound, ovn.Update(table.Name, id, changes...))
	})
}

func (e *extension) missingKeys(row namedRow, metadataOnly bool) (changes []ovn.Change) {
	set := func(key, value string) {
		if row.ExternalIDs[key] != value {
			changes = append(changes, ovn.SetKey("external_ids", key, value))
		}
	}
	for _, a := range []agentType{metadataAgent, neutronAgent} {
		wanted := a == metadataAgent || !metadataOnly
		if wanted && !a.registeredIn(row) {
			set(a.idKey, a.id(row.Name))
		}
		// Neutron 26's neutron-ovn-agent leaves its counter without its id, and later servers go by that counter.
		if wanted || row.ExternalIDs[a.counterKey] != "" {
			set(a.counterKey, strconv.Itoa(e.liveness.answer))
		}
	}
	set(bridgeKey, e.local.IntegrationBridge())
	return changes
}

// metadataOnly reports whether to go without the successor's id. A host that had only the metadata agent does:
// with that id, a newer server would list another agent, and in time the old one as dead.
func (e *extension) metadataOnly(row namedRow) bool {
	switch {
	case e.settings.neutronAgent || neutronAgent.registeredIn(row):
		return false
	case metadataAgent.registeredIn(row):
		return true
	}
	return e.markedMetadataOnly()
}

func (e *extension) metadataOnlyPath() string {
	return filepath.Join(e.api.Host().StatePath, metadataOnlyName)
}

func (e *extension) markedMetadataOnly() bool {
	_, err := os.Stat(e.metadataOnlyPath())
	return err == nil
}

func (e *extension) rememberMetadataOnly(only bool) (err error) {
	switch {
	case only == e.markedMetadataOnly():
	case only:
		err = os.WriteFile(e.metadataOnlyPath(), nil, 0o600)
	default:
		err = ignore(os.Remove(e.metadataOnlyPath()), fs.ErrNotExist)
	}
	if err != nil {
		return fmt.Errorf("cannot record which agent Neutron lists for this host: %w", err)
	}
	return nil
}

// privateChanged registers in a new row, and again if the keys have been taken out. It lets be what another
// agent on the same chassis writes, as the two would never stop.
func (e *extension) privateChanged(_ context.Context, event ovn.Event[namedRow]) error {
	if event.Old == nil || event.New == nil || !metadataAgent.registeredIn(*event.New) || event.New.ExternalIDs[metadataAgent.counterKey] == "" {
		e.register()
	}
	return nil
}
