package testlab

import "time"

// Patience bounds every wait. It is generous, as it only matters on failure.
const Patience = 30 * time.Second

// Eventually waits until ok returns true, and fails after [Patience].
func Eventually(t T, what string, ok func() bool) {
	t.Helper()
	Within(t, Patience, what, ok)
}

// Within is [Eventually] with a limit of the caller's choice.
func Within(t T, limit time.Duration, what string, ok func() bool) {
	t.Helper()
	start := time.Now()
	for !ok() {
		waited := time.Since(start)
		if waited > limit {
			t.Fatalf("gave up after %v waiting for: %s", limit, what)
		}
		time.Sleep(min(time.Millisecond+waited/10, 200*time.Millisecond))
	}
}

// Await is [Within] for a value: it returns the first that ok accepts, and shows the last if it gives up.
func Await[V any](t T, limit time.Duration, what string, get func() V, ok func(V) bool) (value V) {
	t.Helper()
	accepted := false
	defer func() {
		if !accepted {
			t.Logf("%s: the last seen was %+v", what, value)
		}
	}()
	Within(t, limit, what, func() bool {
		value = get()
		accepted = ok(value)
		return accepted
	})
	return value
}
