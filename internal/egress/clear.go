package egress

import "context"

// clear is the gate that every protocol passes, once the visit has its target
// and, if it is a request, its method and path. It may wait for a person. Nothing
// is resolved or dialled before it returns the policy by which to judge the
// visit, which is also the one to give to route and whileAdmitted.
func (v *visit) clear(context.Context) (*Policy, error) {
	v.policy = v.client.proxy.options.policy()
	return v.policy, nil
}
