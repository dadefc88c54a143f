package extmgr

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/l2agent/l2agent/agent/internal/flows/stages"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	maxPacketRate = 100_000
	maxBridges    = 8
)

var validBridgeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,14}$`)

var (
	knownStages = []extensions.Stage{
		extensions.Egress, extensions.Ingress, extensions.Accepted, extensions.Dropped, extensions.ToTunnels, extensions.FromTunnels,
	}
	knownKinds = []resource.Kind{resource.Subnets, resource.QoSPolicies, resource.Logs, resource.LocalIPs, resource.Profiles, resource.Projects}
)

func checkNeeds(n extensions.Needs) error {
	for i, stage := range n.Stages {
		if !slices.Contains(knownStages, stage) || slices.Index(n.Stages, stage) != i {
			return fmt.Errorf("stage %q is unknown or repeated; there are %v", stage, knownStages)
		}
	}
	for _, kind := range n.Resources {
		if !slices.Contains(knownKinds, kind) {
			return fmt.Errorf("resource %q is unknown; there are %v", kind, knownKinds)
		}
	}
	if most := len(pipeline.ExtensionVLANs.Numbers); n.VLANs < 0 || n.VLANs > most || len(n.Bridges) > maxBridges {
		return fmt.Errorf("it can have up to %d VLANs and %d bridges", most, maxBridges)
	}
	for _, name := range n.Bridges {
		if !validBridgeName.MatchString(name) || strings.HasPrefix(name, "tbr-") {
			return fmt.Errorf("bridge %q: use up to 15 letters, digits and _.- for its name, and leave tbr- to trunks", name)
		}
	}
	if n.Peers < extensions.NoPeers || n.Peers > extensions.AllPeers {
		return errors.New("Needs.Peers must be NoPeers, NetworkPeers or AllPeers")
	}
	tables, registers := len(pipeline.ExtensionTables.Numbers), len(pipeline.ExtensionRegisters.Numbers)
	if min(n.Tables, n.TunnelTables, n.Registers, n.PacketRate, n.PacketBurst) < 0 || max(n.Tables, n.TunnelTables) > tables || n.Registers > registers ||
		max(n.PacketRate, n.PacketBurst) > maxPacketRate {
		return fmt.Errorf("it can have up to %d tables, %d registers and %d packets a second", tables, registers, maxPacketRate)
	}
	return nil
}

// Resources lists what the members need the Source to follow.
func Resources(members []Member) []resource.Kind {
	var kinds []resource.Kind
	for _, m := range members {
		kinds = append(kinds, m.Needs.Resources...)
	}
	if Reach(members) == extensions.AllPeers {
		kinds = append(kinds, source.AllPeers)
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// hookNames returns the names under which a hook's tables are recorded.
func hookNames(extension string, s extensions.Stage) (table, next string) {
	table = extension + "/" + string(s)
	return table, table + "-next"
}

// RecordedHooks returns, by stage, the hooks that br-int's external_ids have for an extension.
func RecordedHooks(extension string, recorded map[string]string) map[string]pipeline.Hook {
	tables := map[string]flow.Table{}
	for _, n := range pipeline.ExtensionTables.Numbers {
		tables[pipeline.ExtensionTables.Name(recorded, n)] = flow.Table(n)
	}
	hooks := map[string]pipeline.Hook{}
	for _, stage := range knownStages {
		table, next := hookNames(extension, stage)
		if tables[table] != 0 && tables[next] != 0 {
			hooks[string(stage)] = pipeline.Hook{Table: tables[table], Next: tables[next]}
		}
	}
	return hooks
}

// Allot gives each member its tables and registers, keeping to what is recorded in br-int's external_ids.
// It returns the hooks in order, and the records to be written.
func Allot(members []Member, recorded map[string]string) (stages.Chains, map[string]string, error) {
	own := func(m Member, i int) string { return m.Extension.Name() + "/" + strconv.Itoa(i) }
	onTunnel := func(m Member, i int) string { return m.Extension.Name() + "/tunnel-" + strconv.Itoa(i) }
	var tableNames, registerNames []string
	for _, m := range members {
		for _, stage := range m.Needs.Stages {
			table, next := hookNames(m.Extension.Name(), stage)
			tableNames = append(tableNames, table, next)
		}
		for i := range m.Needs.Tables {
			tableNames = append(tableNames, own(m, i))
		}
		for i := range m.Needs.TunnelTables {
			tableNames = append(tableNames, onTunnel(m, i))
		}
		for i := range m.Needs.Registers {
			registerNames = append(registerNames, own(m, i))
		}
	}
	records := map[string]string{}
	tables, err := pipeline.ExtensionTables.Allocate(recorded, tableNames, records)
	if err != nil {
		return nil, nil, err
	}
	registers, err := pipeline.ExtensionRegisters.Allocate(recorded, registerNames, records)
	if err != nil {
		return nil, nil, err
	}

	chains := stages.Chains{}
	for n, m := range members {
		allocation := &members[n].allocation
		allocation.Hooks = map[string]pipeline.Hook{}
		for _, stage := range m.Needs.Stages {
			table, next := hookNames(m.Extension.Name(), stage)
			h := pipeline.Hook{Table: flow.Table(tables[table]), Next: flow.Table(tables[next])}
			allocation.Hooks[string(stage)] = h
			chains[string(stage)] = append(chains[string(stage)], h)
		}
		for i := range m.Needs.Tables {
			allocation.Tables = append(allocation.Tables, flow.Table(tables[own(m, i)]))
		}
		for i := range m.Needs.TunnelTables {
			allocation.TunnelTables = append(allocation.TunnelTables, flow.Table(tables[onTunnel(m, i)]))
		}
		for i := range m.Needs.Registers {
			allocation.Registers = append(allocation.Registers, registers[own(m, i)])
		}
	}
	return chains, records, nil
}
