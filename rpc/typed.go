package rpc

import (
	"context"
	"encoding/json"
	"fmt"
)

// Call is [Bus.Call] with arguments and a result that package json can encode and decode.
func Call[Result, Args any](ctx context.Context, bus Bus, to Target, method string, args Args) (Result, error) {
	var result Result
	encoded, err := json.Marshal(args)
	if err != nil {
		return result, fmt.Errorf("the arguments of %s: %w", method, err)
	}
	answer, err := bus.Call(ctx, to, method, encoded)
	if err != nil || len(answer) == 0 {
		return result, err
	}
	if err := json.Unmarshal(answer, &result); err != nil {
		return result, fmt.Errorf("the result of %s: %w", method, err)
	}
	return result, nil
}

// Cast is [Bus.Cast] with arguments that package json can encode.
func Cast[Args any](ctx context.Context, bus Bus, to Target, method string, args Args) error {
	encoded, err := json.Marshal(args)
	if err != nil {
		return fmt.Errorf("the arguments of %s: %w", method, err)
	}
	return bus.Cast(ctx, to, method, encoded)
}

// Method makes a Handler of a function with typed arguments and a typed result.
func Method[Args, Result any](f func(context.Context, Args) (Result, error)) Handler {
	return func(ctx context.Context, encoded json.RawMessage) (json.RawMessage, error) {
		var args Args
		if err := json.Unmarshal(encoded, &args); err != nil {
			return nil, fmt.Errorf("the arguments: %w", err)
		}
		result, err := f(ctx, args)
		if err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}
}

// CastMethod is [Method] for a function that has no result.
func CastMethod[Args any](f func(context.Context, Args) error) Handler {
	return Method(func(ctx context.Context, args Args) (json.RawMessage, error) { return nil, f(ctx, args) })
}
