package extmgr

import (
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// MapOptions gives each Geneve option a field, as Allot does tables, and adds the records to be written.
// Members that name the same option share its field.
func MapOptions(members []Member, recorded, records map[string]string) (mappings []openflow.TLVMapping, err error) {
	name := func(o extensions.GeneveOption) string { return fmt.Sprintf("%#x/%#x", o.Class, o.Type) }
	var names []string
	for _, m := range members {
		for _, option := range m.Needs.GeneveOptions {
			names = append(names, name(option))
		}
	}
	indexes, err := pipeline.ExtensionOptions.Allocate(recorded, names, records)
	if err != nil {
		return nil, err
	}
	for n, m := range members {
		allocation := &members[n].allocation
		for _, option := range m.Needs.GeneveOptions {
			index := indexes[name(option)]
			allocation.GeneveFields = append(allocation.GeneveFields, flow.TunnelMetadataField(index))
			mapping := openflow.TLVMapping{Class: option.Class, Type: option.Type, Length: 4, Index: uint16(index)}
			if !slices.Contains(mappings, mapping) {
				mappings = append(mappings, mapping)
			}
		}
	}
	return mappings, nil
}
