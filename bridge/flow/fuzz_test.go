package flow

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
)

func FuzzParse(f *testing.F) {
	for _, tc := range matchCases() {
		f.Add("cookie=0x5, duration=1.5s, table=1, n_packets=0, hard_timeout=3, priority=9," + tc.text + " actions=drop")
	}
	for _, action := range someActions {
		for _, match := range sampleMatches {
			f.Add(match + action)
		}
	}
	for _, tc := range refusals {
		f.Add(tc.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		testlab.BoundAllocations(t, len(text))
		first, err := Parse(text)
		if err != nil {
			if len(err.Error()) > 8000 {
				t.Fatalf("an error of %d bytes", len(err.Error()))
			}
			return
		}
		must(t, first.Validate(), text)
		want := wire(t, first)
		decoded := first
		must(t, decoded.Match.UnmarshalBinary([]byte(want.Match)), text)
		must(t, decoded.Actions.UnmarshalBinary([]byte(want.Instructions)), text)
		for _, again := range []Flow{mustParse(t, first.String()), decoded, mustParse(t, decoded.String())} {
			if wire(t, again) != want {
				t.Fatalf("%s\nbecame %s", first, again)
			}
		}
	})
}

func FuzzParseSelector(f *testing.F) {
	for _, tc := range matchCases() {
		f.Add(tc.text)
		f.Add("table=1,table=2,cookie=0x10/0xf0,priority=3," + tc.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		testlab.BoundAllocations(t, len(text))
		first, err := ParseSelector(text)
		if err != nil {
			return
		}
		printed, err := first.MarshalText()
		must(t, err, text)
		again, err := ParseSelector(string(printed))
		must(t, err, string(printed))
		own := Flow{Priority: first.Priority, Cookie: first.Cookie, Match: first.Match}
		if len(first.Tables) > 0 {
			own.Table = first.Tables[0]
		}
		sameMatch := wire(t, Flow{Match: first.Match}) == wire(t, Flow{Match: again.Match})
		selects := again.Selects(own)
		first.Match, again.Match = nil, nil
		if !sameMatch || !selects || !reflect.DeepEqual(first, again) {
			t.Fatalf("%q became %q", text, printed)
		}
	})
}

type codec interface {
	UnmarshalBinary([]byte) error
	AppendBinary([]byte) ([]byte, error)
	String() string
}

// settles checks that what v decodes from data, if it can be encoded, is canonical from then on.
func settles(t *testing.T, v codec, data []byte) bool {
	if v.UnmarshalBinary(data) != nil {
		return false
	}
	text := v.String()
	first, err := v.AppendBinary(nil)
	if err != nil {
		return false
	}
	must(t, v.UnmarshalBinary(first), text)
	if again, err := v.AppendBinary(nil); err != nil || !bytes.Equal(first, again) {
		t.Fatalf("%s: %x\nbecame %s: %x (%v)", text, first, v, again, err)
	}
	return true
}

func FuzzDecode(f *testing.F) {
	for i, tc := range actionCases {
		f.Add(unhex(matchCases()[i%len(matchCases())].wire), tc.wire)
	}
	for _, action := range someActions {
		if a, err := parseBareActions(action); err == nil {
			data, _ := a.AppendBinary(nil)
			f.Add(unhex("80000a02 0800"), data)
		}
	}
	f.Fuzz(func(t *testing.T, match, instructions []byte) {
		testlab.BoundAllocations(t, len(match)+len(instructions))
		var decoded Flow
		matchOK, actionsOK := settles(t, &decoded.Match, match), settles(t, &decoded.Actions, instructions)
		if decoded.Validate() == nil && matchOK && actionsOK {
			if again := mustParse(t, decoded.String()); wire(t, again) != wire(t, decoded) {
				t.Fatalf("%s\nbecame %s", decoded, again)
			}
		}
	})
}
