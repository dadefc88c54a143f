package staticflows

import (
	"slices"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

const regularFile = "# Mail.\n- bridge: br-int\n  each_port: true\n  flow: in_port={ofport},tcp actions=resubmit(,2)\n\n" +
	"- flow: actions=load:1->reg0[]\r\n  bridge: br-tun"

func TestRegularFileSkipsTheLibrary(t *testing.T) {
	if entries, ok := readRegular([]byte(regularFile)); !ok || len(entries) != 2 {
		t.Errorf("got %v, %t", entries, ok)
	}
}

func FuzzRegularAgreesWithYAML(f *testing.F) {
	f.Add([]byte(regularFile))
	for _, tail := range []string{" # why", ":", ": x", "  x", "\n    more", "\n  flow: again", "\n---\n", "\n- bridge: b", "\r\r\n", "\n#\x00"} {
		f.Add([]byte(regularFile + tail))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		testlab.BoundAllocations(t, len(data))
		got, ok := readRegular(data)
		if !ok {
			return
		}
		if want, faults, err := parseYAML(data); err != nil || len(faults) > 0 || !slices.Equal(got, want) {
			t.Errorf("%q gives %v, but the library %v, %v, %v", data, got, want, faults, err)
		}
	})
}
