data: pushers
budget: demo
context: 2
horizon: 6
actions: true
methods: [my_method:Drift, my_method:Drift+ewc, predrnn+my_method:StayClose]
options: {pull: 0.01}
