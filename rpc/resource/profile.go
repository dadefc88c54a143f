package resource

import (
	"encoding/json"
	"errors"
	"fmt"
)

// Profile is a port's binding:profile: a JSON object that Nova or an administrator has written. Only they
// may read it, so it shows its content to [Profile.Decode] alone, and not when it is printed, logged or marshalled.
type Profile struct {
	// text is nil for an empty object. Package fmt prints no more of a pointer than its address.
	text *string
}

// ParseProfile makes a profile of a JSON object. No text at all is an empty profile.
func ParseProfile(text []byte) (Profile, error) {
	var fields map[string]json.RawMessage
	if len(text) > 0 && json.Unmarshal(text, &fields) != nil {
		return Profile{}, errors.New("the profile is not a JSON object")
	}
	if len(fields) == 0 {
		return Profile{}, nil
	}
	// One spelling lets equal profiles compare equal.
	canonical, err := json.Marshal(fields)
	return Profile{new(string(canonical))}, err
}

// IsEmpty reports whether the profile has no field.
func (p Profile) IsEmpty() bool { return p.text == nil }

// Equal reports whether two profiles have the same fields.
func (p Profile) Equal(other Profile) bool {
	return p.text == other.text || p.text != nil && other.text != nil && *p.text == *other.text
}

// Decode is json.Unmarshal, with an error that quotes no value. An empty profile changes nothing.
func (p Profile) Decode(into any) error {
	if p.text == nil {
		return nil
	}
	err := json.Unmarshal([]byte(*p.text), into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("binding:profile: field %q is not a valid %s", mismatch.Field, mismatch.Type)
	}
	if err != nil {
		return fmt.Errorf("binding:profile: it does not fit a %T", into)
	}
	return nil
}

// String says only whether the profile is empty.
func (p Profile) String() string {
	if p.text == nil {
		return "{}"
	}
	return "(hidden)"
}
