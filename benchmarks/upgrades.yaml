# Real dependency upgrades of public projects, with what each one does to the project. The labels
# are model-labelled and confirmed by plain runs on Python 3.11, from wheels only.
#
#   name        a short name for the case
#   source      the GitHub repository, as owner/name
#   commit      the commit to run; for a break, the parent of the fix
#   fix         the project's own fix, with which the command works on `after` (not for harmless)
#   truth       breaks: the command passes on `before` and fails on `after`
#               silent: it exits 0 on both and prints other results
#               harmless: the tests pass on both, or the script prints the same results
#   library     the package at fault, or the main package that moves
#   before      the exact pins of the old side; torch's CUDA packages and triton are left out
#   after       the exact pins of the new side, where other packages move too
#   first_bad   the first release of `library` that shows the break, run along with the release
#               just before it, the other pins being those of `after` (not for harmless)
#   lines       the lines at fault at `commit`, as path:line (not for harmless)
#   command     what to run in the project's root; the project itself is not installed
#   driver      a file of subject/drivers/, to be copied to the project's root as driver.py
#   pythonpath  a folder of the project to put on PYTHONPATH
#   what        what happens, in one sentence
#
# The pins were chosen to span each upgrade. They are not copies of the projects' lock files.

- name: numpy-stl-ascii
  source: wolph/numpy-stl
  commit: 21a2e55fd0730e79e01dc8948240642b61d6ef54
  fix: c7c46838c750eeda794fd568d7c57e6eca1af5a2
  truth: silent
  library: numpy
  before: [
    numpy==1.26.2, python-utils==3.8.1, typing-extensions==4.9.0
    ]
  after: [
    numpy==2.1.3, python-utils==3.9.0, typing-extensions==4.12.2
    ]
  first_bad: "2.0.0"
  lines:
    - stl/stl.py:322
    - stl/stl.py:324
    - stl/stl.py:325
    - stl/stl.py:326
  command: python driver.py
  driver: stl_ascii.py
  what: >-
    The ASCII writer formats coordinates with %r, so the file holds np.float32(1.5) where it held
    1.5.

- name: ffn-sharpe
  source: pmorissette/ffn
  commit: 4c4b61de1e19671e07a244f7ab966f088027b559
  fix: bc8e904fa324bcbed573f2b13055713df1a055c7
  truth: silent
  library: pandas
  before: [
    beautifulsoup4==4.15.0, certifi==2026.10.19.post1, charset-normalizer==3.5.3,
    cloudpickle==3.1.3, contourpy==1.3.3, cycler==0.12.1, decorator==5.3.2, fonttools==4.69.1,
    frozendict==2.5.1, idna==3.22, joblib==1.6.0, kiwisolver==1.5.1, matplotlib==3.10.3,
    multitasking==0.0.13, numpy==2.2.6, packaging==26.4, pandas==2.2.3, peewee==4.5.5,
    pillow==13.0.0, platformdirs==4.16.0, pyparsing==3.3.4, python-dateutil==4.0.0, pytz==2026.6,
    requests==2.34.2, scikit-learn==1.7.2, scipy==1.15.3, soupsieve==2.10, tabulate==0.10.0,
    threadpoolctl==3.8.0, typing-extensions==4.16.0, tzdata==2026.6, urllib3==2.8.1,
    yfinance==0.2.54
    ]
  after: [
    beautifulsoup4==4.15.0, certifi==2026.10.19.post1, charset-normalizer==3.5.3,
    cloudpickle==3.1.3, contourpy==1.3.3, cycler==0.12.1, decorator==5.3.2, fonttools==4.69.1,
    frozendict==2.5.1, idna==3.22, joblib==1.6.0, kiwisolver==1.5.1, matplotlib==3.10.3,
    multitasking==0.0.13, numpy==2.3.5, packaging==26.4, pandas==3.0.3, peewee==4.5.5,
    pillow==13.0.0, platformdirs==4.16.0, pyparsing==3.3.4, python-dateutil==4.0.0, pytz==2026.6,
    requests==2.34.2, scikit-learn==1.7.2, scipy==1.16.3, soupsieve==2.10, tabulate==0.10.0,
    threadpoolctl==3.8.0, typing-extensions==4.16.0, tzdata==2026.6, urllib3==2.8.1,
    yfinance==0.2.54
    ]
  first_bad: "3.0.0"
  lines:
    - ffn/core.py:1391
  command: python driver.py
  driver: ffn_weights.py
  what: >-
    np.std of a DataFrame gives one number for the whole frame instead of one for each column, so
    every Sharpe ratio changes.

- name: pingouin-rcorr
  source: raphaelvallat/pingouin
  commit: cfaa5dbdd711209fe85a533ade8fffdc53ebf5cc
  fix: 1160c89fa88989a6b6d94ccc3a926413c3917725
  truth: silent
  library: pandas
  before: [
    cloudpickle==3.1.3, contourpy==1.3.3, cycler==0.12.1, fonttools==4.69.1, joblib==1.6.0,
    kiwisolver==1.5.1, matplotlib==3.10.3, numpy==2.2.6, packaging==26.4, pandas-flavor==0.7.0,
    pandas==2.2.3, patsy==1.0.3, pillow==13.0.0, pyarrow==20.0.0, pyparsing==3.3.4,
    python-dateutil==4.0.0, pytz==2026.6, scikit-learn==1.7.2, scipy==1.15.3, seaborn==0.13.2,
    statsmodels==0.14.6, tabulate==0.10.0, threadpoolctl==3.8.0, tzdata==2026.6, xarray==2025.6.1
    ]
  after: [
    cloudpickle==3.1.3, contourpy==1.3.3, cycler==0.12.1, fonttools==4.69.1, joblib==1.6.0,
    kiwisolver==1.5.1, matplotlib==3.10.3, numpy==2.3.5, packaging==26.4, pandas-flavor==0.7.0,
    pandas==3.0.2, patsy==1.0.3, pillow==13.0.0, pyarrow==20.0.0, pyparsing==3.3.4,
    python-dateutil==4.0.0, scikit-learn==1.7.2, scipy==1.16.3, seaborn==0.13.2,
    statsmodels==0.14.6, tabulate==0.10.0, threadpoolctl==3.8.0, tzdata==2026.6, xarray==2025.6.1
    ]
  first_bad: "3.0.0"
  lines:
    - src/pingouin/correlation.py:1107
    - src/pingouin/correlation.py:1124
  command: python driver.py
  driver: pingouin_rcorr.py
  pythonpath: src
  what: >-
    With pyarrow installed, to_numpy() of a frame of strings is a copy, so the p-values never reach
    the table and it shows correlations in their place.

- name: gpxplotter-kmeans
  source: andersle/gpxplotter
  commit: 018bdd59d47e122bd7c172ab442a30ebe5a08913
  fix: 5229232124f4222923a4ba11ae86ec7fbad76359
  truth: silent
  library: scikit-learn
  before: [
    branca==0.6.0, certifi==2026.10.19.post1, charset-normalizer==3.5.3, contourpy==1.3.3,
    cycler==0.12.1, folium==0.14.0, fonttools==4.69.1, idna==3.22, jinja2==3.1.6, joblib==1.3.2,
    kiwisolver==1.5.1, markupsafe==3.0.4, matplotlib==3.8.4, numpy==1.25.2, packaging==26.4,
    pillow==13.0.0, pyparsing==3.3.4, python-dateutil==4.0.0, requests==2.34.2, scikit-learn==1.3.0,
    scipy==1.11.4, setuptools==69.5.1, threadpoolctl==3.8.0, tzdata==2026.6, urllib3==2.8.1
    ]
  after: [
    branca==0.6.0, certifi==2026.10.19.post1, charset-normalizer==3.5.3, contourpy==1.3.3,
    cycler==0.12.1, folium==0.14.0, fonttools==4.69.1, idna==3.22, jinja2==3.1.6, joblib==1.4.2,
    kiwisolver==1.5.1, markupsafe==3.0.4, matplotlib==3.8.4, numpy==1.26.4, packaging==26.4,
    pillow==13.0.0, pyparsing==3.3.4, python-dateutil==4.0.0, requests==2.34.2, scikit-learn==1.5.2,
    scipy==1.13.1, setuptools==69.5.1, threadpoolctl==3.8.0, tzdata==2026.6, urllib3==2.8.1
    ]
  first_bad: "1.4.0"
  lines:
    - gpxplotter/common.py:193
  command: python driver.py
  driver: gpx_speeds.py
  what: >-
    KMeans starts once by default instead of ten times, so the speeds fall into other levels.

- name: geoopt-load
  source: geoopt/geoopt
  commit: b7692181971aa3d256818b35399497fe8cd07efb
  fix: 1542ceedd81aa6ba6bbd95bf4c692922275d967f
  truth: breaks
  library: torch
  before: [
    filelock==4.7.0, fsspec==2026.9.0, iniconfig==2.3.1, jinja2==3.1.6, markupsafe==3.0.4,
    mpmath==1.3.0, networkx==3.6.1, numpy==2.1.3, packaging==26.4, pluggy==1.7.0, pytest==8.3.4,
    scipy==1.14.1, sympy==1.13.1, torch==2.5.1, typing-extensions==4.16.0
    ]
  after: [
    filelock==4.7.0, fsspec==2026.9.0, iniconfig==2.3.1, jinja2==3.1.6, markupsafe==3.0.4,
    mpmath==1.3.0, networkx==3.6.1, numpy==2.2.6, packaging==26.4, pluggy==1.7.0, pytest==8.3.4,
    scipy==1.15.3, sympy==1.13.3, torch==2.7.1, typing-extensions==4.16.0
    ]
  first_bad: "2.6.0"
  lines:
    - tests/test_utils.py:35
  command: python -m pytest -q -o addopts= -W ignore::FutureWarning tests/test_utils.py -k "not pickle2 and not pickle3"
  what: >-
    torch.load defaults to weights_only=True and refuses a saved ManifoldTensor.

- name: pilkit-antialias
  source: matthewwithanm/pilkit
  commit: 7d2f2f17cf966c240a20f5812124fe16ca87007f
  fix: 05d9f4825008dc707cf3c0c695d1281b30a0975b
  truth: breaks
  library: pillow
  before: [
    iniconfig==2.3.1, mock==5.0.1, packaging==26.4, pillow==9.4.0, pluggy==1.7.0, pytest==7.4.4
    ]
  after: [
    iniconfig==2.3.1, mock==5.1.0, packaging==26.4, pillow==10.3.0, pluggy==1.7.0, pytest==8.2.2
    ]
  first_bad: "10.0.0"
  lines:
    - pilkit/processors/resize.py:25
  command: python -m pytest -q -o addopts= tests/test_processors.py
  what: >-
    Image.ANTIALIAS is gone, so resizing raises AttributeError.

- name: littleballoffur-pagerank
  source: benedekrozemberczki/littleballoffur
  commit: f1543f430e263c7892d887333228fd01d610e083
  fix: 61ab34a760c9def63327a652b447b61cf5e909c0
  truth: breaks
  library: networkx
  before: [
    iniconfig==2.3.1, networkit==11.0, networkx==2.8.6, numpy==1.24.4, packaging==26.4,
    pandas==1.5.3, pluggy==1.7.0, pytest==7.4.4, python-dateutil==4.0.0, pytz==2026.6,
    scipy==1.10.1, six==1.17.0, tqdm==4.70.2, tzdata==2026.6
    ]
  after: [
    iniconfig==2.3.1, networkit==11.0, networkx==3.3, numpy==1.26.4, packaging==26.4, pandas==1.5.3,
    pluggy==1.7.0, pytest==7.4.4, python-dateutil==4.0.0, pytz==2026.6, scipy==1.11.4, six==1.17.0,
    tqdm==4.70.2, tzdata==2026.6
    ]
  first_bad: "3.0"
  lines:
    - littleballoffur/backend.py:243
  command: python -m pytest -q -o addopts= test/backend_test.py -k networkx
  what: >-
    nx.pagerank_scipy is gone, so the backend's PageRank raises AttributeError.

- name: metric-learn-scoring
  source: scikit-learn-contrib/metric-learn
  commit: 4e89e3de31e98425f84c3c6a424bba9f25745e74
  fix: e5b06fa208e33388feead20831130ea6859d67bd
  truth: breaks
  library: scikit-learn
  before: [
    cloudpickle==3.1.3, iniconfig==2.3.1, joblib==1.6.0, numpy==1.24.4, packaging==26.4,
    pluggy==1.7.0, pytest==7.4.4, scikit-learn==1.2.1, scipy==1.10.1, threadpoolctl==3.8.0
    ]
  after: [
    cloudpickle==3.1.3, iniconfig==2.3.1, joblib==1.6.0, numpy==1.25.2, packaging==26.4,
    pluggy==1.7.0, pytest==7.4.4, scikit-learn==1.3.2, scipy==1.11.4, threadpoolctl==3.8.0
    ]
  first_bad: "1.3.0"
  lines:
    - metric_learn/base_metric.py:467
  command: python -m pytest -q -o addopts= test/test_sklearn_compat.py -k "test_various_scoring and ITML"
  what: >-
    The scorers refuse a pairs learner that is not declared a classifier, so cross-validation
    returns NaN and the tests fail.

- name: scikit-gstat-warning
  source: mmaelicke/scikit-gstat
  commit: c717c15ecdb5ab258efe306850e6c8602044d24b
  fix: fd59db7f767ce7afcf46280a0b84d5f63971cec7
  truth: breaks
  library: scikit-learn
  before: [
    contourpy==1.3.3, cycler==0.12.1, fonttools==4.69.1, imageio==2.39.0, joblib==1.3.2,
    kiwisolver==1.5.1, llvmlite==0.42.0, matplotlib==3.8.4, numba==0.59.1, numpy==1.25.2,
    packaging==26.4, pandas==2.1.4, pillow==13.0.0, pyparsing==3.3.4, python-dateutil==4.0.0,
    pytz==2026.6, scikit-learn==1.1.3, scipy==1.10.1, setuptools==69.5.1, threadpoolctl==3.8.0,
    tqdm==4.66.1, tzdata==2026.6
    ]
  after: [
    contourpy==1.3.3, cycler==0.12.1, fonttools==4.69.1, imageio==2.39.0, joblib==1.4.2,
    kiwisolver==1.5.1, llvmlite==0.42.0, matplotlib==3.8.4, numba==0.59.1, numpy==1.26.4,
    packaging==26.4, pandas==2.1.4, pillow==13.0.0, pyparsing==3.3.4, python-dateutil==4.0.0,
    pytz==2026.6, scikit-learn==1.3.2, scipy==1.10.1, setuptools==69.5.1, threadpoolctl==3.8.0,
    tqdm==4.66.5, tzdata==2026.6
    ]
  first_bad: "1.2.0"
  lines:
    - skgstat/binning.py:176
  command: python driver.py
  driver: gstat_variogram.py
  what: >-
    KMeans warns that its n_init default will change, inside a block that turns every warning into
    an error.

- name: lifelines-trapz
  source: CamDavidsonPilon/lifelines
  commit: b8f017446e81c8f2fec75970e3afbc130f7131ec
  fix: ee9570cc051ede135daed4226af9ba87c115e355
  truth: breaks
  library: scipy
  before: [
    autograd-gamma==0.4.2, autograd==1.6.2, contourpy==1.3.3, cycler==0.12.1, flaky==3.8.1,
    fonttools==4.69.1, formulaic==1.0.1, future==1.0.0, iniconfig==2.3.1, interface-meta==2.0.1,
    kiwisolver==1.5.1, matplotlib==3.8.4, numpy==1.26.4, packaging==26.4, pandas==2.1.4,
    pillow==13.0.0, pluggy==1.7.0, pyparsing==3.3.4, pytest==7.4.4, python-dateutil==4.0.0,
    pytz==2026.6, scipy==1.12.0, typing-extensions==4.16.0, tzdata==2026.6, wrapt==2.5.2
    ]
  after: [
    autograd-gamma==0.4.2, autograd==1.6.2, contourpy==1.3.3, cycler==0.12.1, flaky==3.8.1,
    fonttools==4.69.1, formulaic==1.0.2, future==1.0.0, iniconfig==2.3.1, interface-meta==2.0.1,
    kiwisolver==1.5.1, matplotlib==3.8.4, numpy==1.26.4, packaging==26.4, pandas==2.2.3,
    pillow==13.0.0, pluggy==1.7.0, pyparsing==3.3.4, pytest==7.4.4, python-dateutil==4.0.0,
    pytz==2026.6, scipy==1.15.3, typing-extensions==4.16.0, tzdata==2026.6, wrapt==2.5.2
    ]
  first_bad: "1.14.0"
  lines:
    - lifelines/fitters/__init__.py:21
  command: python -m pytest -q -o addopts= lifelines/tests/test_statistics.py -k logrank
  what: >-
    scipy.integrate.trapz is gone, so the package cannot be imported.

- name: ccsdspy-uint8
  source: CCSDSPy/ccsdspy
  commit: 857a4cc826330b6eca91159b455ae6a66946a535
  fix: 179d0af34a232999d3fc4e52a4f771c572c45b18
  truth: breaks
  library: numpy
  before: [
    iniconfig==2.3.1, numpy==1.25.2, packaging==23.2, pluggy==1.7.0, pytest==7.4.4
    ]
  after: [
    iniconfig==2.3.1, numpy==2.1.3, packaging==24.2, pluggy==1.7.0, pytest==8.3.4
    ]
  first_bad: "2.0.0"
  lines:
    - ccsdspy/decode.py:290
    - ccsdspy/decode.py:309
  command: python -m pytest -q -o addopts= ccsdspy/tests/test_var_length.py
  what: >-
    A uint8 header byte times 256 is no longer widened, so decoding raises OverflowError.

- name: netrd-np-float
  source: netsiphd/netrd
  commit: 750678fd69d98d8535532e09ea6ceaaf182609af
  fix: 4498934f3200068717f34e67df30e47cbdde4cd6
  truth: breaks
  library: numpy
  before: [
    absl-py==2.5.1, cloudpickle==3.1.3, contourpy==1.3.2, cycler==0.12.1, fonttools==4.69.1,
    joblib==1.6.0, kiwisolver==1.5.1, matplotlib==3.6.3, networkx==2.8.6, numpy==1.23.4,
    ortools==9.5.2237, packaging==26.4, pillow==13.0.0, pot==0.9.1, protobuf==7.37.1,
    pyparsing==3.3.4, python-dateutil==4.0.0, scikit-learn==1.1.3, scipy==1.9.3,
    threadpoolctl==3.8.0, tzdata==2026.6
    ]
  after: [
    absl-py==2.5.1, cloudpickle==3.1.3, contourpy==1.3.2, cycler==0.12.1, fonttools==4.69.1,
    joblib==1.6.0, kiwisolver==1.5.1, matplotlib==3.6.3, networkx==2.8.8, numpy==1.26.4,
    ortools==9.5.2237, packaging==26.4, pillow==13.0.0, pot==0.9.1, protobuf==7.37.1,
    pyparsing==3.3.4, python-dateutil==4.0.0, scikit-learn==1.3.2, scipy==1.11.4,
    threadpoolctl==3.8.0, tzdata==2026.6
    ]
  first_bad: "1.24.0"
  lines:
    - netrd/reconstruction/partial_correlation_matrix.py:147
  command: python driver.py
  driver: netrd_partial.py
  what: >-
    np.float is gone, so the partial correlation raises AttributeError.

- name: venn-numpy2
  source: konstantint/matplotlib-venn
  commit: 7a69a549579faa0286c8de57f6cc3216a2ac4f5e
  truth: harmless
  library: numpy
  before: [
    contourpy==1.3.3, cycler==0.12.1, fonttools==4.69.1, iniconfig==2.3.1, kiwisolver==1.5.1,
    matplotlib==3.8.4, numpy==1.26.4, packaging==26.4, pillow==13.0.0, pluggy==1.7.0,
    pyparsing==3.3.4, pytest==8.3.4, python-dateutil==4.0.0, scipy==1.11.4, tzdata==2026.6
    ]
  after: [
    contourpy==1.3.3, cycler==0.12.1, fonttools==4.69.1, iniconfig==2.3.1, kiwisolver==1.5.1,
    matplotlib==3.10.3, numpy==2.2.6, packaging==26.4, pillow==13.0.0, pluggy==1.7.0,
    pyparsing==3.3.4, pytest==8.3.4, python-dateutil==4.0.0, scipy==1.15.3, tzdata==2026.6
    ]
  command: python -m pytest -q -o addopts= tests/math_test.py tests/region_test.py tests/issues_test.py tests/venn3_pairwise_layout_test.py
  what: >-
    The geometry and layout tests pass on both sides.

- name: louvain-networkx3
  source: taynaud/python-louvain
  commit: def91793772c3e77ab4167d175903a5365c24b4b
  truth: harmless
  library: networkx
  before: [
    iniconfig==2.3.1, networkx==2.8.8, numpy==1.26.4, packaging==26.4, pluggy==1.7.0, pytest==7.4.4
    ]
  after: [
    iniconfig==2.3.1, networkx==3.4.2, numpy==2.2.6, packaging==26.4, pluggy==1.7.0, pytest==8.3.4
    ]
  command: python -m pytest -q -o addopts= test_community.py
  what: >-
    The whole test suite passes on both sides.

- name: qrcode-pillow
  source: lincolnloop/python-qrcode
  commit: f92c007498d796e4825638b7d50c14ea51e5457a
  truth: harmless
  library: pillow
  before: [
    deprecation==2.1.0, iniconfig==2.3.1, packaging==23.2, pillow==9.5.0, pluggy==1.7.0,
    pypng==0.20220715.0, pytest==7.4.4
    ]
  after: [
    deprecation==2.1.0, iniconfig==2.3.1, packaging==24.2, pillow==12.0.0, pluggy==1.7.0,
    pypng==0.20220715.0, pytest==8.3.4
    ]
  command: python -m pytest -q -o addopts= qrcode/tests/test_qrcode_pil.py
  what: >-
    The tests of the Pillow image factories pass on both sides.

- name: kmodes-sklearn
  source: nicodv/kmodes
  commit: 61265b159e8a33af779fba005912a5185fd82078
  truth: harmless
  library: scikit-learn
  before: [
    iniconfig==2.3.1, joblib==1.3.2, numpy==1.26.4, packaging==26.4, pandas==2.1.4, pluggy==1.7.0,
    pytest==8.3.4, python-dateutil==4.0.0, pytz==2026.6, scikit-learn==1.3.2, scipy==1.11.4,
    threadpoolctl==3.8.0, tzdata==2026.6
    ]
  after: [
    iniconfig==2.3.1, joblib==1.4.2, numpy==1.26.4, packaging==26.4, pandas==2.2.3, pluggy==1.7.0,
    pytest==8.3.4, python-dateutil==4.0.0, pytz==2026.6, scikit-learn==1.5.2, scipy==1.13.1,
    threadpoolctl==3.8.0, tzdata==2026.6
    ]
  command: python -m pytest -q -o addopts= kmodes/tests/test_kmodes.py -k cao
  what: >-
    The tests of the Cao initialisation pass on both sides.

- name: early-stopping-torch
  source: Bjarten/early-stopping-pytorch
  commit: fbd87a6135820700e27cda3448d5d54dc6fd3b0c
  truth: harmless
  library: torch
  before: [
    filelock==4.7.0, fsspec==2026.9.0, iniconfig==2.3.1, jinja2==3.1.6, markupsafe==3.0.4,
    mpmath==1.3.0, networkx==3.6.1, numpy==1.26.4, packaging==26.4, pluggy==1.7.0, pytest==8.3.4,
    setuptools==80.9.0, sympy==1.13.1, torch==2.6.0, typing-extensions==4.16.0
    ]
  after: [
    filelock==4.7.0, fsspec==2026.9.0, iniconfig==2.3.1, jinja2==3.1.6, markupsafe==3.0.4,
    mpmath==1.3.0, networkx==3.6.1, numpy==2.3.5, packaging==26.4, pluggy==1.7.0, pytest==8.3.4,
    setuptools==80.9.0, sympy==1.14.0, torch==2.13.0, typing-extensions==4.16.0
    ]
  command: python -m pytest -q -o addopts= tests
  what: >-
    The whole test suite passes on both sides.

- name: warmup-lr-torch
  source: ildoonet/pytorch-gradual-warmup-lr
  commit: 7021d63a49106e22c79b40564a7d39930e7b0f53
  truth: harmless
  library: torch
  before: [
    filelock==4.7.0, fsspec==2026.9.0, jinja2==3.1.6, markupsafe==3.0.4, mpmath==1.3.0,
    networkx==3.6.1, numpy==1.26.4, sympy==1.13.1, torch==2.5.1, typing-extensions==4.16.0
    ]
  after: [
    filelock==4.7.0, fsspec==2026.9.0, jinja2==3.1.6, markupsafe==3.0.4, mpmath==1.3.0,
    networkx==3.6.1, numpy==2.2.6, sympy==1.13.3, torch==2.7.1, typing-extensions==4.16.0
    ]
  command: python -m warmup_scheduler.run
  what: >-
    The project's example prints the same learning rates on both sides.

- name: textrank-scipy
  source: summanlp/textrank
  commit: d9252a233c93ec43693e0f145a025ae534b275b1
  truth: harmless
  library: scipy
  before: [
    numpy==1.24.4, scipy==1.10.1
    ]
  after: [
    numpy==1.26.4, scipy==1.15.3
    ]
  command: python -m summa.textrank --summarize test/test_data/mihalcea_tarau.txt
  what: >-
    The project's command prints the same summary on both sides.

- name: tableone-pandas2
  source: tompollard/tableone
  commit: 9f792b047264f26dec01e7a07f3e9d59b3646adf
  truth: harmless
  library: pandas
  before: [
    et-xmlfile==2.0.0, jinja2==3.1.6, markupsafe==3.0.4, numpy==1.24.4, openpyxl==3.1.5,
    packaging==26.4, pandas==1.5.3, patsy==1.0.3, python-dateutil==4.0.0, pytz==2026.6,
    scipy==1.10.1, statsmodels==0.14.6, tabulate==0.9.0, tzdata==2026.6
    ]
  after: [
    et-xmlfile==2.0.0, jinja2==3.1.6, markupsafe==3.0.4, numpy==1.26.4, openpyxl==3.1.5,
    packaging==26.4, pandas==2.2.3, patsy==1.0.3, python-dateutil==4.0.0, pytz==2026.6,
    scipy==1.13.1, statsmodels==0.14.6, tabulate==0.9.0, tzdata==2026.6
    ]
  command: python driver.py
  driver: tableone_summary.py
  what: >-
    The summary table and its p-values are the same on both sides.
