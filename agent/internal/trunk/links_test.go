package trunk

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/l2agent/l2agent/internal/source"
)

func TestBadSubportsAreRefusedOneByOne(t *testing.T) {
	vlan := func(id string, tag int) source.Subport {
		return source.Subport{PortID: id, SegmentationType: "vlan", SegmentationID: tag}
	}
	links, refused := subportLinks([]source.Subport{
		vlan("0123456789abcdef", 1), vlan("twin", 1), vlan("zero", 0), vlan("dead", 4095), vlan("a/b", 7),
		{PortID: "other", SegmentationType: "inherit", SegmentationID: 8}, vlan("last", 4094),
	})
	want := []link{
		{portID: "0123456789abcdef", vlan: 1, near: "spt-0123456789a", far: "spi-0123456789a"},
		{portID: "last", vlan: 4094, near: "spt-last", far: "spi-last"},
	}
	if !slices.Equal(links, want) {
		t.Errorf("links: %+v", links)
	}
	for id, reason := range map[string]string{
		"twin": "has VLAN 1 too", "zero": "is 0;", "dead": "is 4095;", `"a/b"`: "not a port's id", "other": `is "inherit"`,
	} {
		if !strings.Contains(refused[id], reason) {
			t.Errorf("%s is refused with %q", id, refused[id])
		}
	}
}

func TestFlows(t *testing.T) {
	var got []string
	for list := range maps.Values(flows([]link{newLink(parentPrefix, "parent", "", 0), newLink(subportPrefix, "sub", "", 100)})) {
		for _, f := range list {
			got = append(got, f.Match.String()+" -> "+f.Actions.String())
		}
	}
	slices.Sort(got)
	want := []string{
		" -> NORMAL", "dl_type=0x8100 -> drop", "dl_type=0x88a8 -> drop", "dl_vlan=100 -> NORMAL", "dl_vlan=4095 -> drop", "in_port=LOCAL -> drop",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
