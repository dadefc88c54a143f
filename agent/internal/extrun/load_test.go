package extrun

import (
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

type named struct{ name, maker string }

func (n named) Name() string { return n.name }

func pick(enabled string, all ...named) ([]named, error) {
	var cfg config.Config
	cfg.Agent.Extensions = []string{enabled}
	var definitions []func() named
	for _, n := range all {
		definitions = append(definitions, func() named { return n })
	}
	return Pick(&cfg, definitions)
}

func TestTheLaterOfOneNameCounts(t *testing.T) {
	own := named{"qos", "own"}
	if got, err := pick("qos", named{"qos", "bundled"}, own); err != nil || !slices.Equal(got, []named{own}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestReservedNames(t *testing.T) {
	for _, name := range []string{"forwarding", "firewall", "dvr", "trunk", "foreign", "l2agent_x"} {
		if _, err := pick(name, named{name: name}); err == nil || !strings.Contains(err.Error(), "reserved") {
			t.Errorf("%s gives %v", name, err)
		}
	}
}
