package testlab

import "testing"

// verdict notes how a test would have ended.
type verdict struct {
	T
	ended string
}

func (v *verdict) Skipf(string, ...any)  { v.ended = "skipped" }
func (v *verdict) Fatalf(string, ...any) { v.ended = "failed" }

func TestWhatALackMeans(t *testing.T) {
	for _, c := range []struct {
		unit, ci string
		present  bool
		want     string
	}{
		{"", "", true, ""},
		{"", "", false, "skipped"},
		{"", "true", true, ""},
		{"", "true", false, "failed"},
		{"true", "", true, "skipped"},
		{"true", "true", false, "skipped"},
	} {
		t.Setenv("LAB_UNIT", c.unit)
		t.Setenv("CI", c.ci)
		v := &verdict{T: t}
		NeedThat(v, c.present, "something")
		if v.ended != c.want {
			t.Errorf("%+v: got %q", c, v.ended)
		}
	}
}
