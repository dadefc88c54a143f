package topology

import (
	"context"

	"github.com/l2agent/l2agent/internal/ovs/openflow"
	"github.com/l2agent/l2agent/internal/pipeline"
)

// SetTLVMap names the Geneve options for br-tun and the extensions' own bridges. Call it before the bridges run.
func (t *Topology) SetTLVMap(mappings []openflow.TLVMapping) { t.tlvMap = mappings }

// restoreTLVMap comes before any flow, as a switch that restarts forgets the map. A failure keeps no other flow out.
func (t *Topology) restoreTLVMap(ctx context.Context, br *Bridge, conn *openflow.Conn) {
	if len(t.tlvMap) > 0 && (br.Role == pipeline.Tunnel || br.Role == pipeline.Extension) {
		t.opts.Tasks.Report("Geneve options of "+br.name, conn.EnsureTLVMap(ctx, t.tlvMap))
	}
}
