# Public programs for the scoreboard. Each is a GitHub repository at one commit, started in
# `folder` with the arguments of its own README.
#
#   needs       packages beside torch. NumPy comes with it, unless the project has a dependency file.
#   declared    the project's own files name those, so `check` is not told of them
#   plainly     what Python is given in the plain runs, where that is not `start`
#   plant       a change of subject/planted, and the word that has to be blamed for it
#   slowed_by   its change in speed, where the layers are too small a part of a run for `slower`

verdicts:
  - name: actor-critic
    kind: reinforcement learning
    source: pytorch/examples
    commit: 77f55b912142e11fcfdf5b530231fb9c52f181e8
    folder: reinforcement_learning
    start: actor_critic.py
    needs: ["gymnasium[classic-control]"]
    declared: true
    plant: [huber-beta, smooth_l1_loss]
  - name: dcgan
    kind: vision
    source: pytorch/examples
    commit: 77f55b912142e11fcfdf5b530231fb9c52f181e8
    folder: dcgan
    start: main.py --dataset fake --dry-run
    declared: true
    plant: [batch-norm-epsilon, eps]
  - name: makemore
    kind: language
    source: karpathy/makemore
    commit: 988aa59e4d8fefa526d06f3b453ad116258398d4
    start: makemore.py -i names.txt -o names
    needs: [tensorboard]
    plant: [label-smoothing, cross_entropy]
  - name: tiny-diffusion
    kind: diffusion
    source: tanelp/tiny-diffusion
    commit: 726b6bbbf2c9e3d23dff9eaea2fda10d0af6a78c
    start: ddpm.py
    needs: [matplotlib, pandas, scikit-learn, tqdm]
    plant: [weight-decay, weight_decay]
  - name: torchdiffeq
    kind: differential equations
    source: rtqichen/torchdiffeq
    commit: 657943acefa826ef04c025ebeb1ff5e9d60dc268
    folder: examples
    start: ode_demo.py
    needs: [scipy]
    declared: true
    plant: [rmsprop-alpha, alpha]
  - name: tcn
    kind: sequences
    source: locuslab/TCN
    commit: 2f8c2b817050206397458dfd1f5a25ce8a32fe65
    folder: TCN/adding_problem
    start: add_test.py --cuda # which switches CUDA off
    plant: [adam-epsilon, eps]
  - name: text-lstm
    kind: language, a notebook
    source: graykode/nlp-tutorial
    commit: d05e31ec81d56d70c1db89b99ab07e948f7ebc11
    folder: 3-2.TextLSTM
    start: TextLSTM.ipynb
    plainly: TextLSTM.py
    plant: [linear-bfloat16, linear]
  - name: pytorch-crf
    kind: a test suite
    source: kmkurn/pytorch-crf
    commit: 623e3402d00a2728e99d6e8486010d67c754267b
    start: pytest
    plainly: -m pytest
    needs: [pytest, pytest-cov]
    declared: true
    plant: [logsumexp-bfloat16, newly fails]
  - name: mixture-of-experts
    kind: training and inference
    source: davidmrau/mixture-of-experts
    commit: f662999727109357c42074997e9a6cd72806f668
    start: example.py
    plant: [linear-bfloat16, linear]
    slowed_by: stall
  - name: ppo
    kind: reinforcement learning
    source: seungeunrho/minimalRL
    commit: c8efed8481e3cd40e9739cfde220a55522555b57
    start: ppo.py
    needs: [gym==0.26.2, numpy<2]
    plant: [huber-beta, smooth_l1_loss]
  - name: bert-score
    kind: inference, an entry point
    source: Tiiiger/bert_score
    commit: 19e7f551fe4fa43fdd07b8129ae947015b902b2d
    start: bert-score -r example/refs.txt -c example/hyps.txt --lang en
      --model distilbert/distilbert-base-uncased --num_layers 5
    plainly: -m bert_score_cli.score -r example/refs.txt -c example/hyps.txt --lang en
      --model distilbert/distilbert-base-uncased --num_layers 5
    needs: [matplotlib, pandas, requests, transformers]
    declared: true
    plant: [layer-norm-epsilon, layer_norm]
    slowed_by: stall
  - name: gan
    kind: generative
    source: devnag/pytorch-generative-adversarial-networks
    commit: 26db8c9fec86817d9211d2c0a424b48b14d5a0e0
    start: gan_pytorch.py
    plant: [linear-bfloat16, linear]

unseen:
  - name: dynamic-net
    kind: a tutorial
    source: jcjohnson/pytorch-examples
    commit: 0003fcdc606a79951e53bf8f46f8574fa4739f23
    folder: nn
    start: dynamic_net.py
    plant: [linear-bfloat16, linear]
  - name: mingpt-adder
    kind: language
    source: karpathy/minGPT
    commit: 37baab71b9abea1b76ab957409a1cc2fbfba8a26
    folder: projects/adder
    start: adder.py
    needs: [numpy]
    plant: [label-smoothing, cross_entropy]
  - name: micrograd
    kind: a test suite
    source: karpathy/micrograd
    commit: c911406e5ace8742e5841a7e0df113ecb5d54685
    start: python -m pytest
    plainly: -m pytest
    needs: [pytest]
    declared: true
    plant: [leaky-relu, newly fails]
  - name: ms-ssim
    kind: vision
    source: VainF/pytorch-msssim
    commit: b057b072dd869ae3f6b88543786f44d008315f69
    folder: tests
    start: tests_loss.py
    needs: [numpy, pillow]
    plant: [adam-epsilon, eps]
  - name: linear-regression
    kind: a tutorial
    source: yunjey/pytorch-tutorial
    commit: 0500d3df5a2a8080ccfccbc00aca0eacc21818db
    folder: tutorials/01-basics/linear_regression
    start: main.py
    needs: [matplotlib]
    plant: [linear-bfloat16, linear]
